// Reads a log of power, to be joined to a trace.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "schema/run.hpp"

namespace layerwatt {

/// The trace that a log is for, and what the user says about the log.
struct PowerLogTarget {
  TimeRange range;  ///< On the clock that the readings are wanted on.
  /// Candidate offsets from that clock to the clock of a column of seconds. Each is tried in turn.
  std::vector<Nanos> trace_offsets;
  /// The same for Unix time, to which dates refer, if the trace tells.
  std::optional<Nanos> unix_offset;
  std::optional<Nanos> window;
  /// A name, or a number from 1. If empty, the column is told from the log.
  std::string time_column;
  std::string power_column;
};

/// The counters and readings for a Run, cut to the trace's time range plus a margin.
struct PowerLog {
  /// One for each GPU. `device` is what the log calls it: its cell, its column or its turn.
  std::vector<CounterInfo> counters;
  std::vector<Reading> readings;
  Diagnostics warnings;
};

/// Reads any of the forms in docs/trace-energy.md. Throws Error if it is none, or misses the trace.
PowerLog read_power_log(const std::filesystem::path& path, const PowerLogTarget& target);

}  // namespace layerwatt
