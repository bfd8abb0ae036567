#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "model/profile.hpp"

namespace layerwatt {

/// Half the 95% interval of the mean of `count` samples.
inline std::optional<double> mean_margin(std::optional<double> stddev, std::uint64_t count) {
  if (!stddev || count < 2) return std::nullopt;
  // Student's t as a series in the inverse of the degrees of freedom, good to 2%.
  const double x = 1 / static_cast<double>(count - 1);
  const double t = 1.96 + (x * (2.372 + (x * (2.823 + (x * (2.556 + (x * 3)))))));
  return t * *stddev / std::sqrt(static_cast<double>(count));
}

/// Half the 95% interval of a phase's seconds over the run.
inline std::optional<double> seconds_margin(const PhaseCost& cost) {
  const auto of_call = mean_margin(cost.call_stddev_seconds, cost.calls);
  return of_call ? std::optional{*of_call * static_cast<double>(cost.calls)} : std::nullopt;
}

}  // namespace layerwatt
