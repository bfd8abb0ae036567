// Advice on how a job is set up: checkpointing, padding, batch size, the optimizer and gradients.
#pragma once

#include <vector>

#include "schema/profile.hpp"

namespace layerwatt {

/// The profile must have steps after warm-up.
std::vector<Advice> advise_on_settings(const Profile& profile);

}  // namespace layerwatt
