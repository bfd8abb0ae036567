#pragma once

#include <vector>

#include "model/profile.hpp"

namespace layerwatt {

/// What to change, most at stake first. A healthy run gets nothing.
inline std::vector<Advice> advise(const Profile& /*profile*/) { return {}; }

}  // namespace layerwatt
