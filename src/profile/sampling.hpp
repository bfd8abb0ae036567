// Scales up the layers of a run that recorded them in only some of its steps.
#pragma once

#include <span>

#include "schema/profile.hpp"
#include "timeline/layer_tree.hpp"

namespace layerwatt {

/// Finds each layer's scale, and moves what that explains of the share of the row `unsampled` to
/// the layers. Seconds and joules stay as they were recorded. `tree` is that of `layers`.
void scale_sampled(const LayerTree& tree, std::span<Layer> layers, std::span<Outside> outside);

}  // namespace layerwatt
