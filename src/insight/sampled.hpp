#pragma once

#include "model/profile.hpp"

namespace layerwatt {

/// For a run whose layers were recorded in only some steps: says so, finds each layer's scale, and
/// moves what that explains of the share of the row `unsampled` to the layers. Seconds and joules
/// stay as they were recorded.
void explain_sampling(Profile& profile);

}  // namespace layerwatt
