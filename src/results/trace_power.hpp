// Gives a trace the readings that the user names: a power log, or a run made at the same time.
#pragma once

#include "profile/run_costs.hpp"
#include "schema/trace.hpp"
#include "trace/trace_sensors.hpp"

namespace layerwatt {

/// No readings if the options name none. Throws Error if they cannot be read, or miss the trace.
trace::TraceSensors sensors_beside(const Trace& trace, const AnalysisOptions& options);

}  // namespace layerwatt
