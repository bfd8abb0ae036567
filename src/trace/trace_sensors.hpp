// Lines a trace up with the sensor readings that give it joules.
#pragma once

#include <memory>
#include <vector>

#include "schema/run.hpp"
#include "schema/trace.hpp"

namespace layerwatt::trace {

/// A device of the trace, which several files may share.
struct TracedDevice {
  std::int64_t rank = 0;
  std::int64_t index = 0;
  double busy = 0;
  DeviceInfo info;
};

/// Where a trace's joules come from: a live run, a power log, or nothing.
struct TraceSensors {
  RunInfo about;                      ///< The range and the counters.
  Nanos shift = 0;                    ///< From the trace's times to those.
  std::vector<TracedDevice> devices;  ///< With the ids that the counters know them by.
  std::shared_ptr<const Run> live;
  std::vector<Reading> logged;
};

/// Sensors with no readings, on the trace's own clock. Devices come busiest first, and their ids
/// are their indices.
TraceSensors without_sensors(const Trace& trace);
/// The readings of the run that was recorded beside the trace, aligned by the wall clock.
TraceSensors sensors_of(std::shared_ptr<const Run> live, const Trace& trace);

}  // namespace layerwatt::trace
