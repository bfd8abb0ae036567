// Recovers a trace's joules from a power sensor that is slow beside it. A mean over a second shows
// much of a short trace's energy only after the trace has ended, mixed with what came next.
#pragma once

#include "schema/trace.hpp"
#include "trace/trace_sensors.hpp"

namespace layerwatt::trace {

/// Sets `recovered`, and a window that the readings show, on each slow power sensor in `logged`
/// that covers the trace. Warns, with the cause, where the total is uncertain.
void recover_totals(const Trace& trace, TraceSensors& sensors);

}  // namespace layerwatt::trace
