#pragma once

#include <optional>
#include <vector>

#include "analysis/activity.hpp"
#include "analysis/allocation.hpp"
#include "analysis/fit.hpp"

namespace layerwatt {

/// Joules and their errors, for a site or a sum of sites. Empty joules were never seen by a
/// counter.
struct Share {
  std::optional<double> joules;
  Draws errors{};

  void add(const Share& other);
};

/// One counter's energy, shared among the sites.
struct Attribution {
  Tariff tariff;
  bool response_known = false;
  std::vector<Share> sites;  ///< By site index.
  double joules = 0;
  double doubt = 0;  ///< Standard deviation of `joules`, from the run's ends.
  std::size_t equations = 0;
  std::size_t unknowns = 0;
};

Attribution attribute(const Run& run, const RunActivity& activity, const Feed& feed,
                      std::shared_ptr<const Sharers> sharers = nullptr);

}  // namespace layerwatt
