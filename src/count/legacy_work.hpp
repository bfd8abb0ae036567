// Reads the counts of the first release, which ran a copy of the model after the job and stored the
// result for each kind of call. Nothing writes them any more.
#pragma once

#include "profile/cost_table.hpp"
#include "schema/run.hpp"

namespace layerwatt::count {

/// Fills in the layers' work and memory, if the run holds such counts.
void add_legacy_work(const Run& run, ProcessCosts& costs);

}  // namespace layerwatt::count
