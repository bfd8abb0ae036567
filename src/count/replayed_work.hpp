// Reads the counts of the first release, which ran a copy of the model after the job and stored the
// result for each kind of call. Nothing writes them any more.
#pragma once

#include "model/profile.hpp"
#include "model/run.hpp"

namespace layerwatt::count {

/// Fills in the layers' work and memory, if the run holds such counts.
void add_replayed_work(const Run& run, Profile& profile);

}  // namespace layerwatt::count
