// The samples, tokens and joules of a step in the steady state.
#pragma once

#include "schema/profile.hpp"
#include "schema/run.hpp"

namespace layerwatt {

/// Fills in the amounts of `summary.throughput` and the times of tokens, from what the run
/// recorded. The summary must have its steps.
void add_measures(const Run& run, RunSummary& summary);

/// Derives the rates. The profile must have its layers and its outside rows.
void finish_throughput(ProfileDraft& profile);

}  // namespace layerwatt
