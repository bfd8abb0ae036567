// The rules that turn a profile into advice.
#pragma once

#include <vector>

#include "schema/profile.hpp"

namespace layerwatt {

/// What to change, most at stake first. A healthy run gets nothing. docs/advice.md has the rules.
std::vector<Advice> advise(const Profile& profile);

}  // namespace layerwatt
