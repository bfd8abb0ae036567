// The diagnostics about power logs. diagnostic_codes.hpp gives the rules.
#pragma once

// clang-format off
#define LAYERWATT_POWER_LOGS_DIAGNOSTICS(X) \
  X(power_rows_skipped, "{}: {} rows could not be read, and were skipped.") \
  X(power_times_utc, "{}: its times meet the trace only if they are UTC, so they were taken as " \
    "that.") \
  X(power_times_rounded, "{}: its times have lost their fractions of a second, so readings were " \
    "spread evenly. Trust the total more than the split.")
// clang-format on
