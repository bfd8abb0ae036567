// The MACs of a PyTorch trace that was recorded with shapes.
#pragma once

#include <optional>
#include <vector>

#include "schema/work.hpp"
#include "trace/resolved_trace.hpp"

namespace layerwatt::trace {

struct TraceWork {
  std::vector<Work> sites;  ///< By site index.
  OperatorMacs products;
};

/// Empty if the trace has no shapes.
std::optional<TraceWork> count_work(const ResolvedTrace& resolved);

}  // namespace layerwatt::trace
