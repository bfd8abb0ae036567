#include "insight/sampled.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace layerwatt {
namespace {

/// A layer's own cost is scaled by its top-level calls, or else by those of its nearest ancestor
/// that has some. Its children's comes on top, each at its own scale.
void find_scales(std::vector<Layer>& layers) {
  const auto weight = [](const Layer& layer) {
    return layer.total.share.value_or(layer.total.seconds);
  };
  std::vector<std::size_t> parents;
  std::vector<std::size_t> path;
  for (Layer& layer : layers) {
    path.resize(std::min(path.size(), layer.depth));
    parents.push_back(path.empty() ? layers.size() : path.back());
    if (const Sampling& own = layer.top_level; own.recorded_calls > 0) {
      layer.scale = static_cast<double>(own.calls()) / static_cast<double>(own.recorded_calls);
    } else if (!path.empty()) {
      layer.scale = layers[path.back()].scale;
    }
    path.push_back(parents.size() - 1);
  }
  std::vector<double> below(layers.size() + 1);
  std::vector<double> scaled_below(layers.size() + 1);
  for (std::size_t i = layers.size(); i-- > 0;) {
    const double whole = weight(layers[i]);
    const double scaled = (std::max(0.0, whole - below[i]) * layers[i].scale) + scaled_below[i];
    if (whole > 0) layers[i].scale = scaled / whole;
    below[parents[i]] += whole;
    scaled_below[parents[i]] += scaled;
  }
}

/// Recorded calls cost more than the others, the first above all. So the layers never get more than
/// the row `unsampled` has to give.
void move_shares(std::vector<Layer>& layers, double& unsampled) {
  double wanted = 0;
  for (const Layer& layer : layers) {
    if (layer.depth == 0) wanted += layer.total.share.value_or(0) * (layer.scale - 1);
  }
  if (wanted <= 0) return;
  const double granted = std::min(1.0, unsampled / wanted);
  unsampled = std::max(0.0, unsampled - wanted);
  for (Layer& layer : layers) {
    layer.scale = 1 + (granted * (layer.scale - 1));
    if (layer.total.share) *layer.total.share *= layer.scale;
    for (auto& phase : layer.phases) {
      if (phase && phase->total.share) *phase->total.share *= layer.scale;
    }
  }
}

}  // namespace

void explain_sampling(Profile& profile) {
  Sampling& sampling = profile.sampling;
  for (const Layer& layer : profile.layers) sampling += layer.top_level;
  if (sampling.skipped_calls == 0) return;
  profile.warnings.push_back(fmt::format(
      "Layers were recorded in {} of {} top-level calls. Their rows hold those calls alone, "
      "and the row \"unsampled\" holds the rest. Their shares, their advice and their figures "
      "in a comparison are scaled up to the whole run, and so are estimates.",
      sampling.recorded_calls, sampling.calls()));
  find_scales(profile.layers);
  const auto rest = std::ranges::find(profile.outside, Activity::unsampled, &Outside::activity);
  if (rest == profile.outside.end() || !rest->cost.share) return;
  move_shares(profile.layers, *rest->cost.share);
  if (rest->cost.share == 0) rest->cost.share.reset();
}

}  // namespace layerwatt
