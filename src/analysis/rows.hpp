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

/// By site index.
struct Uses {
  std::span<const SiteUse> host;
  std::span<const SiteUse> devices;  ///< Summed over them; empty if none was timed.
};

/// Sums the sites up the tree. Layers that never ran are left out.
std::vector<Layer> layer_rows(const RunInfo& info, const LayerTree& tree, Uses uses,
                              std::vector<Share> shares, const Pricing& pricing);

std::vector<Outside> outside_rows(Uses uses, std::span<const Share> shares, const Pricing& pricing);

}  // namespace layerwatt
