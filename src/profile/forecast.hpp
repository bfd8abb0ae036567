// What a longer run of the same job would cost.
#pragma once

#include "schema/profile.hpp"

namespace layerwatt {

/// What the run spent outside its steady state, once, and a steady step's cost for each of the
/// other steps. Throws Error for 0 steps.
Forecast forecast(const Profile& profile, Horizon horizon);

}  // namespace layerwatt
