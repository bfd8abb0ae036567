// The layer hierarchy: parents, the names used in reports, and summing children into parents.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "schema/run.hpp"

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
  /// A tree without names. Each layer's parent must come before it.
  static LayerTree of_parents(std::span<const LayerId> parents);

  /// Calls `add(parent, child)` for each layer that has a parent, once all of that layer's own
  /// children have been added to it.
  template <typename Add>
  void roll_up(const Add& add) const {
    std::for_each(order.rbegin(), order.rend(), [&](LayerId id) {
      if (nodes[id].parent != kNoLayer) add(nodes[id].parent, id);
    });
  }
  /// The same for each phase: `add` gets the indices of the parent's site and the child's.
  template <typename Add>
  void roll_up_sites(const Add& add) const {
    roll_up([&](LayerId parent, LayerId child) {
      for (const Phase phase : kPhases) {
        add(Site{parent, phase}.index(), Site{child, phase}.index());
      }
    });
  }

  std::vector<Node> nodes;     ///< By id.
  std::vector<LayerId> order;  ///< Each parent before its children.
};

}  // namespace layerwatt
