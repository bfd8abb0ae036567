#include "profile/sampling.hpp"

#include <algorithm>
#include <vector>

namespace layerwatt {
namespace {

/// A layer's self cost is scaled by its total over its recorded top-level calls, or by its nearest
/// ancestor's ratio if it has none. Its children's costs are added, each at its own scale.
void find_scales(const LayerTree& tree, std::span<Layer> layers) {
  const auto weight = [&](LayerId id) {
    return layers[id].total.share.value_or(layers[id].total.seconds);
  };
  std::vector<double> own(layers.size());
  for (const LayerId id : tree.order) {
    Layer& layer = layers[id];
    own[id] = weight(id);
    if (const Sampling& calls = layer.top_level; calls.recorded_calls > 0) {
      layer.scale = static_cast<double>(calls.calls()) / static_cast<double>(calls.recorded_calls);
    } else if (tree.nodes[id].parent != kNoLayer) {
      layer.scale = layers[tree.nodes[id].parent].scale;
    }
  }
  tree.roll_up([&](LayerId parent, LayerId child) { own[parent] -= weight(child); });
  std::vector<double> scaled(layers.size());
  for (const LayerId id : tree.order) scaled[id] = std::max(0.0, own[id]) * layers[id].scale;
  tree.roll_up([&](LayerId parent, LayerId child) { scaled[parent] += scaled[child]; });
  for (const LayerId id : tree.order) {
    if (weight(id) > 0) layers[id].scale = scaled[id] / weight(id);
  }
}

/// Recorded calls, the first above all, are slower than unrecorded ones, so scaling can overshoot.
/// The layers therefore get at most the share that the row `unsampled` has.
void move_shares(std::span<Layer> layers, double& unsampled) {
  double wanted = 0;
  for (const Layer& layer : layers) {
    if (layer.depth == 0) wanted += layer.total.share.value_or(0) * (layer.scale - 1);
  }
  if (wanted <= 0) return;
  const double granted = std::min(1.0, unsampled / wanted);
  unsampled = std::max(0.0, unsampled - wanted);
  for (Layer& layer : layers) {
    layer.scale = 1 + (granted * (layer.scale - 1));
    layer.scale_shares();
  }
}

}  // namespace

void scale_sampled(const LayerTree& tree, std::span<Layer> layers, std::span<Outside> outside) {
  find_scales(tree, layers);
  const auto rest = std::ranges::find(outside, Activity::unsampled, &Outside::activity);
  if (rest == outside.end() || !rest->cost.share) return;
  double left = *rest->cost.share;
  move_shares(layers, left);
  if (left > 0) {
    rest->cost.scale_shares(left / *rest->cost.share);
  } else {
    rest->cost.share = rest->cost.share_of_steps = std::nullopt;
  }
}

}  // namespace layerwatt
