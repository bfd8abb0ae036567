// The cost of the stretches of a run that the user named.
#pragma once

#include <span>
#include <vector>

#include "energy/allocation.hpp"

namespace layerwatt {

/// The run's regions by name, in order of first use, with all the energy spent while each was open.
std::vector<RegionCost> region_costs(const Run& run, std::span<const PowerModel> models);

}  // namespace layerwatt
