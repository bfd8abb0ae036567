// The diagnostics about power logs. diagnostic_codes.hpp gives the rules.
#pragma once

// clang-format off
#define LAYERWATT_POWER_LOGS_DIAGNOSTICS(X) \
  X(power_rows_skipped, "{}: {} rows could not be read, and were skipped.") \
  X(power_times_utc, "{}: its times meet the trace only if they are UTC, so they were taken as " \
    "that.") \
  X(power_times_rounded, "{}: its times have lost their fractions of a second, so readings were " \
    "spread evenly. Trust the total more than the split.") \
  X(power_date_assumed, "{}: its times have no date, so the trace's date was assumed.") \
  X(power_column_taken, "{}: the power is that of '{}'{?|, which covers the whole board}. " \
    "`--power-column` names another.") \
  X(power_gpu_chosen, "Of the {} GPUs with readings, '{}' was taken for the trace's {}, because " \
    "{?its power follows the trace's kernels|it has the same number and was not idle|it drew the " \
    "most power} ({:.0f} W; the others drew up to {:.0f} W). `--power-gpu` names another.") \
  X(power_window_unsure, "{}: its readings do not show whether they are instant or means over " \
    "{:g} s, so the total may be off by {:.0f}%. Log `power.draw.instant` every 20 ms, or give " \
    "`--power-window-ms`.") \
  X(power_ends_early, "{}: its sensor {?may average|averages} over {:g} s, and the readings stop " \
    "less than that after the trace, so the total may be off by {:.0f}%. Keep logging for {:g} s " \
    "after the trace.") \
  X(power_readings_few, "{}: the trace is short for this sensor, so the total may be off by " \
    "{:.0f}%. Trace more steps, or use `layerwatt run`, which reads the card's energy counter.") \
  X(method_long_window, "The readings of {} {?seem to be|are} means over {:g} s, so its total was " \
    "recovered from those in and around the trace.")
// clang-format on
