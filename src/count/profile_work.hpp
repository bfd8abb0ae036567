// Puts the counts that are stored with a run into its cost table.
#pragma once

#include "profile/cost_table.hpp"
#include "schema/run.hpp"

namespace layerwatt::count {

/// Fills in the layers' work and memory, and the operators of a C++ run. The table already has its
/// times.
void add_work(const Run& run, ProcessCosts& costs);

}  // namespace layerwatt::count
