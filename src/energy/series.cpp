#include "energy/series.hpp"

namespace layerwatt {

std::vector<Site> sites_of(std::span<const LayerId> layers) {
  std::vector<Site> sites;
  for (const LayerId layer : layers) {
    sites.push_back(layer == kNoLayer ? Site{Activity::criterion} : Site{layer, Phase::forward});
    sites.push_back(layer == kNoLayer ? Site{Activity::criterion_backward}
                                      : Site{layer, Phase::backward});
  }
  return sites;
}

void Series::append(std::span<const Pass> more_forward, std::span<const Pass> more_backward) {
  for (const auto& [side, more] : {std::pair{&forward, more_forward}, {&backward, more_backward}}) {
    side->passes.insert(side->passes.end(), more.begin(), more.end());
    for (const Pass& pass : more) side->sum = add_known(side->sum, pass.joules);
  }
}

std::vector<Pass> Series::totals() const {
  // Backward runs through calls in reverse, so each pass takes the latest forward pass that has
  // none yet. Pairing by index would go wrong after the first evaluation pass.
  std::vector<Pass> totals = forward.passes;
  std::vector<std::size_t> unpaired;
  std::size_t begun = 0;
  std::size_t owner = 0;
  for (const Pass& pass : backward.passes) {
    for (; begun < totals.size() && totals[begun].start_seconds <= pass.start_seconds; ++begun) {
      unpaired.push_back(begun);
    }
    if (begun == 0) continue;
    if (!unpaired.empty()) {
      owner = unpaired.back();
      unpaired.pop_back();
    }
    totals[owner].seconds += pass.seconds;
    totals[owner].joules = add_known(totals[owner].joules, pass.joules);
  }
  return totals;
}

}  // namespace layerwatt
