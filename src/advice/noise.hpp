// How much of a layer's time may be noise.
#pragma once

#include <optional>

#include "base/statistics.hpp"
#include "schema/profile.hpp"

namespace layerwatt {

/// Half the 95% interval of a phase's seconds over the run.
inline std::optional<double> seconds_margin(const PhaseCost& cost) {
  const auto of_call = mean_margin(cost.call_stddev_seconds, cost.calls);
  return of_call ? std::optional{*of_call * static_cast<double>(cost.calls)} : std::nullopt;
}

}  // namespace layerwatt
