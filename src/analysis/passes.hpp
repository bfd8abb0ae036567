#pragma once

#include <span>
#include <vector>

#include "analysis/allocation.hpp"
#include "analysis/layer_tree.hpp"

namespace layerwatt {

/// The finished calls of each of the `wanted` sites, in the order in which they ended. A call's
/// joules are its segments' seconds x watts, rescaled to what the counters showed around them.
std::vector<std::vector<Pass>> collect_passes(const Run& run, const LayerTree& tree,
                                              std::span<const Tariff> tariffs,
                                              std::span<const Site> wanted);

}  // namespace layerwatt
