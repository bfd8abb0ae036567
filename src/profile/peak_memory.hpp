// Names the layer in which memory peaked, and the roles that held it.
#pragma once

#include <optional>

#include "profile/cost_table.hpp"
#include "profile/roles.hpp"

namespace layerwatt {

/// A device's peak if the job used one, and else the CPU's. The table has not been rolled up.
std::optional<PeakMemory> peak_memory_of(const CostTable& table, const Folding& roles);

}  // namespace layerwatt
