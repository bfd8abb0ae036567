#include "insight/sampled.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace layerwatt {

void explain_sampling(Profile& profile) {
  const Sampling& sampling = profile.sampling;
  if (sampling.skipped_calls == 0) return;
  profile.warnings.push_back(fmt::format(
      "Layers were recorded in {} of {} top-level calls. Their rows hold those calls alone, and "
      "the "
      "row \"unsampled\" holds the rest. Their shares, their advice and their figures in a "
      "comparison are scaled up to the whole run, and so are estimates.",
      sampling.recorded_calls, sampling.calls()));

  double recorded = 0;
  for (const Layer& layer : profile.layers) {
    if (layer.depth == 0) recorded += layer.total.share.value_or(0);
  }
  const auto rest = std::ranges::find(profile.outside, Activity::unsampled, &Outside::activity);
  if (recorded <= 0 || rest == profile.outside.end()) return;
  const double scale = 1 + (std::exchange(rest->cost.share, std::nullopt).value_or(0) / recorded);
  for (Layer& layer : profile.layers) {
    if (layer.total.share) *layer.total.share *= scale;
    for (auto& phase : layer.phases) {
      if (phase && phase->total.share) *phase->total.share *= scale;
    }
  }
}

}  // namespace layerwatt
