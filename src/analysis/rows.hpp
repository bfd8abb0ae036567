#pragma once

#include <span>

#include "analysis/attribution.hpp"
#include "analysis/layer_tree.hpp"

namespace layerwatt {

/// Turns shares into the figures of a report.
struct Pricing {
  double joules = 0;  ///< The run's total.
  double doubt = 0;   ///< Its standard deviation.
  double range_factor = 1;

  [[nodiscard]] Energy total() const;
  [[nodiscard]] Cost cost(double seconds, const Share& share) const;
};

/// Sums the sites up the tree. Layers that never ran are left out.
std::vector<Layer> layer_rows(const RunInfo& info, const LayerTree& tree,
                              std::span<const SiteUse> uses, std::vector<Share> shares,
                              const Pricing& pricing);

std::vector<Outside> outside_rows(std::span<const SiteUse> uses, std::span<const Share> shares,
                                  const Pricing& pricing);

}  // namespace layerwatt
