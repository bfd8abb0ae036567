// Sums tensor sizes up the layer tree, counting a shared tensor only once in each layer.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "schema/site.hpp"

namespace layerwatt::count {

struct LayerTensor {
  std::uint64_t tensor;  ///< Equal for what must be counted once.
  LayerId layer;
  std::uint64_t size;
};

/// The total size for each layer, children included. The result and `parents` are indexed by layer
/// id. Of several views of one tensor, a layer counts only the largest. Ancestors of `top` get
/// nothing.
std::vector<std::uint64_t> sum_tensor_sizes(std::vector<LayerTensor> held,
                                            std::span<const LayerId> parents,
                                            LayerId top = kNoLayer);

}  // namespace layerwatt::count
