// Reads a log of GPU power, to be joined to a trace.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "schema/run.hpp"

namespace layerwatt {

/// The trace that a log is for.
struct PowerLogTarget {
  TimeRange range;  ///< On the clock that the readings are wanted on.
  /// Candidate offsets from that clock to the clock of a `t_s` column. Each is tried in turn.
  std::vector<Nanos> trace_offsets;
  /// The same for Unix time, to which nvidia-smi's timestamps refer, if the trace tells.
  std::optional<Nanos> unix_offset;
  /// The devices that did work, busiest first. A log's `index` or `uuid` is matched to their ids. A
  /// log without either is for the first device, or for the host if there is none.
  std::span<const DeviceInfo> devices;
  std::optional<Nanos> window;
};

/// The counters and readings for a Run, cut to the trace's time range plus a margin.
struct PowerLog {
  std::vector<CounterInfo> counters;
  std::vector<Reading> readings;
  Diagnostics warnings;
};

/// Reads `t_s,power_w` or nvidia-smi's CSV. Throws Error if it is neither, or misses the trace.
PowerLog read_power_log(const std::filesystem::path& path, const PowerLogTarget& target);

}  // namespace layerwatt
