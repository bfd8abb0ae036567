#pragma once

#include <span>
#include <vector>

#include "analysis/allocation.hpp"

namespace layerwatt {

/// The run's regions by name, in order of first use, with all the energy spent while each was open.
std::vector<RegionCost> price_regions(const Run& run, std::span<const Tariff> tariffs);

}  // namespace layerwatt
