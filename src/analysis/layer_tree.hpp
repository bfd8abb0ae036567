#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/run.hpp"

namespace layerwatt {

/// A run's layers as a forest with unique dotted names. The model is the only root, or the only one
/// with parameters; its name is empty. Any other root is named after its type.
struct LayerTree {
  struct Node {
    LayerId parent = kNoLayer;
    std::size_t depth = 0;
    std::string name;
    std::string short_name;
  };

  explicit LayerTree(std::span<const LayerInfo> layers);

  std::vector<Node> nodes;     ///< By id.
  std::vector<LayerId> order;  ///< Each parent before its children.
};

}  // namespace layerwatt
