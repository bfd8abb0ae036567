// The rule for advice on single layers.
#pragma once

#include <vector>

#include "schema/profile.hpp"

namespace layerwatt {

/// Advice on each layer that takes far longer than its counted work explains.
std::vector<Advice> slow_layers(const Profile& profile);

}  // namespace layerwatt
