#pragma once

#include <span>
#include <vector>

#include "analysis/fit.hpp"

namespace layerwatt {

/// The sources of doubt about one counter's attribution.
struct Doubts {
  std::span<const Block> blocks;
  const Columns* columns = nullptr;
  const Fit* fit = nullptr;
  double edge_seconds = 0;  ///< How closely the counter's updates are placed in time.
  double total = 0;         ///< Relative standard deviation of the total, from the run's ends.
};

/// Joint draws of the error in each site's joules. All three are by site index.
std::vector<Draws> draw_joule_errors(const Doubts& doubts, std::span<const SiteUse> sites,
                                     std::span<const double> joules);

void add_to(Draws& sum, const Draws& draws, double factor = 1);
double standard_deviation(const Draws& draws);

}  // namespace layerwatt
