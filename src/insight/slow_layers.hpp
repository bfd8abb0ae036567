#pragma once

#include <vector>

#include "model/profile.hpp"

namespace layerwatt {

/// Advice on each layer that takes far longer than its counted work explains.
std::vector<Advice> slow_layers(const Profile& profile);

}  // namespace layerwatt
