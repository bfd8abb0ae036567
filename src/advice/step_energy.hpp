// The energy of one step, and of each kind of time in it.
#pragma once

#include <optional>

#include "schema/profile.hpp"

namespace layerwatt {

/// The run's mean power in each kind of time that a step holds.
struct StepWatts {
  double input = 0;
  double compile = 0;
  double other = 0;
  double work = 0;  ///< All the rest: layers, loss and optimizer.
  double idle = 0;
};

std::optional<StepWatts> step_watts(const Profile& profile);

/// The energy of a typical step, where the steps' own is unknown: its breakdown times `step_watts`.
std::optional<double> step_joules(const Profile& profile);

}  // namespace layerwatt
