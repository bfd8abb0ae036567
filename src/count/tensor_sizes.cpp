#include "count/tensor_sizes.hpp"

#include <algorithm>
#include <utility>

#include "count/checked.hpp"

namespace layerwatt::count {

std::vector<std::uint64_t> sum_tensor_sizes(std::vector<LayerTensor> held,
                                            std::span<const LayerId> parents, LayerId top) {
  std::ranges::sort(held, {},
                    [](const LayerTensor& one) { return std::pair{one.tensor, ~one.size}; });
  std::vector<std::uint64_t> sums(parents.size());
  std::vector<const LayerTensor*> taken(parents.size());
  for (const LayerTensor& one : held) {
    for (LayerId layer = one.layer; layer < parents.size(); layer = parents[layer]) {
      const LayerTensor* const last = std::exchange(taken[layer], &one);
      if (last != nullptr && last->tensor == one.tensor) break;
      sums[layer] = plus(sums[layer], one.size);
      if (layer == top) break;
    }
  }
  return sums;
}

}  // namespace layerwatt::count
