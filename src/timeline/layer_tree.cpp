#include "timeline/layer_tree.hpp"

#include <map>

namespace layerwatt {
namespace {

LayerId find_model(std::span<const LayerInfo> layers, std::vector<LayerId> roots) {
  if (roots.size() > 1) std::erase_if(roots, [&](LayerId id) { return layers[id].params == 0U; });
  return roots.size() == 1 ? roots.front() : kNoLayer;
}

}  // namespace

LayerTree::LayerTree(std::span<const LayerInfo> layers) : nodes(layers.size()) {
  std::vector<std::vector<LayerId>> children(layers.size());
  std::vector<LayerId> starts;
  for (LayerId id = 0; id < layers.size(); ++id) {
    (layers[id].parent < layers.size() ? children[layers[id].parent] : starts).push_back(id);
  }
  const LayerId model = find_model(layers, starts);
  if (model != kNoLayer) starts.insert(starts.begin(), model);
  // Any layer that is still unplaced becomes a root. That happens only in a damaged run, with a
  // cycle or a chain deeper than kMaxDepth.
  for (LayerId id = 0; id < layers.size(); ++id) starts.push_back(id);

  std::vector<bool> placed(layers.size());
  std::map<std::string, std::size_t> uses;
  std::vector<std::pair<LayerId, LayerId>> pending;
  for (const LayerId start : starts) {
    for (pending.emplace_back(start, kNoLayer); !pending.empty();) {
      const auto [id, parent] = pending.back();
      pending.pop_back();
      if (placed[id]) continue;
      placed[id] = true;
      order.push_back(id);
      Node& node = nodes[id];
      node.parent = parent;
      if (parent != kNoLayer) {
        node.depth = nodes[parent].depth + 1;
        node.short_name = layers[id].name;
        node.name = parent == model ? "" : nodes[parent].name + ".";
      } else if (id != model) {
        node.short_name = layers[id].type;
      }
      const std::size_t count = ++uses[node.name + node.short_name];
      if (count > 1) node.short_name += "#" + std::to_string(count);
      node.name += node.short_name;
      if (node.depth == kMaxDepth) continue;
      for (auto child = children[id].rbegin(); child != children[id].rend(); ++child) {
        pending.emplace_back(*child, id);
      }
    }
  }
}

LayerTree LayerTree::of_parents(std::span<const LayerId> parents) {
  LayerTree tree{std::span<const LayerInfo>{}};
  std::vector<std::vector<LayerId>> children(parents.size());
  std::vector<LayerId> roots;
  for (LayerId id = 0; id < parents.size(); ++id) {
    const bool is_root = parents[id] == kNoLayer;
    tree.nodes.push_back({parents[id], is_root ? 0 : tree.nodes[parents[id]].depth + 1});
    (is_root ? roots : children[parents[id]]).push_back(id);
  }
  for (std::vector<LayerId> pending{roots.rbegin(), roots.rend()}; !pending.empty();) {
    const LayerId id = tree.order.emplace_back(pending.back());
    pending.pop_back();
    pending.insert(pending.end(), children[id].rbegin(), children[id].rend());
  }
  return tree;
}

}  // namespace layerwatt
