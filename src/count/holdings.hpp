// Adds up the tensors that layers hold, so that each counts once in every layer around it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "schema/site.hpp"

namespace layerwatt::count {

struct Held {
  std::uint64_t tensor;  ///< Equal for what must be counted once.
  LayerId layer;
  std::uint64_t size;
};

/// The sum for each layer, by id, with its children. `parents` is by id too. Of the views of one
/// tensor, a layer takes the largest that it or a child holds. Nothing is added above `top`.
std::vector<std::uint64_t> sum_held(std::vector<Held> held, std::span<const LayerId> parents,
                                    LayerId top = kNoLayer);

}  // namespace layerwatt::count
