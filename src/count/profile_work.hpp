// Puts the counts that are stored with a run into its profile.
#pragma once

#include "model/profile.hpp"
#include "model/run.hpp"

namespace layerwatt {

/// Fills in the layers' work and memory.
void add_work(const Run& run, Profile& profile);

}  // namespace layerwatt
