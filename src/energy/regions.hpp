// The time and energy of the user's regions (`layerwatt.region`).
#pragma once

#include <span>
#include <vector>

#include "energy/allocation.hpp"

namespace layerwatt {

/// The run's regions by name, in order of first use, with all the energy spent while each was open.
std::vector<RegionCost> region_costs(const Run& run, std::span<const PowerModel> models);

}  // namespace layerwatt
