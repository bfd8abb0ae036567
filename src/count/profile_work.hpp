#pragma once

#include "model/profile.hpp"
#include "model/run.hpp"

namespace layerwatt {

/// Fills in the layers' work and memory from the counts that are stored with the run.
void add_work(const Run& run, Profile& profile);

}  // namespace layerwatt
