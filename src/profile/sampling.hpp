// Scales up the layers of a run that recorded them in only some of its steps.
#pragma once

#include <span>

#include "schema/profile.hpp"
#include "timeline/layer_tree.hpp"

namespace layerwatt {

/// Computes each layer's scale, and moves the corresponding share of energy from the row
/// `unsampled` to the layers. Seconds and joules stay as recorded. `tree` is the tree of `layers`.
void scale_sampled(const LayerTree& tree, std::span<Layer> layers, std::span<Outside> outside);

}  // namespace layerwatt
