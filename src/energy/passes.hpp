// The cost of each single call of a layer.
#pragma once

#include <span>
#include <vector>

#include "energy/allocation.hpp"
#include "timeline/layer_tree.hpp"

namespace layerwatt {

struct PassQuery {
  std::span<const Site> sites;
  Nanos origin = 0;  ///< What `start_seconds` counts from.
  Nanos begun_from = 0;
  Nanos ended_after = 0;
};

struct CollectedPasses {
  std::vector<std::vector<Pass>> passes;  ///< For each site, in the order in which they ended.
  Nanos unfinished_from = 0;              ///< The start of the oldest call still open, or the end.
};

/// Finds every call of the query's sites. A call's joules are its segments' seconds x watts,
/// rescaled to match what the counters measured in the windows around them.
CollectedPasses collect_passes(const Run& run, const LayerTree& tree,
                               std::span<const PowerModel> models, const PassQuery& query);

}  // namespace layerwatt
