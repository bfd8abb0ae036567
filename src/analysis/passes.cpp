#include "analysis/passes.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "analysis/device_view.hpp"
#include "analysis/pricer.hpp"
#include "analysis/series.hpp"

namespace layerwatt {
namespace {

class Collector final : public TimelineObserver {
 public:
  Collector(const Run& run, const LayerTree& tree, std::span<const Tariff> tariffs,
            const PassQuery& query)
      : tree_{&tree}, query_{query}, priced_{!tariffs.empty()} {
    for (const Tariff& tariff : tariffs) {
      if (tariff.feed.device == run.info().viewed_device) pricers_.emplace_back(run, tariff);
    }
    for (const Site site : query.sites) passes_[site.index()];
  }

  void entered(const Event& event, Site site, std::size_t depth) override {
    auto& open = open_[event.lane];
    while (!open.empty() && open.back().depth >= depth) open.pop_back();  // Their exits were lost.
    if (!passes_.contains(site.index()) || event.time < query_.begun_from) return;
    Pass pass{.start_seconds = to_seconds(event.time - query_.origin)};
    if (priced_) pass.joules = 0;
    open.push_back({site, depth, event.time, pass});
  }

  void exited(const Event& event, Site site, std::size_t depth) override {
    auto& open = open_[event.lane];
    if (open.empty() || open.back().depth != depth || open.back().site != site) return;
    if (event.time > query_.ended_after) passes_[site.index()].push_back(open.back().pass);
    open.pop_back();
  }

  void segment(const Segment& segment) override {
    auto& open = open_[segment.lane];
    // As in the report's rows, a call owns its own time and its descendants' in the same phase.
    const auto owns = [&](const Call& call) { return contains(call.site, segment.site); };
    if (std::ranges::none_of(open, owns)) return;
    std::optional<double> joules = 0;
    for (Pricer& pricer : pricers_) {
      joules = add_known(joules, pricer.joules(segment));
    }
    for (Call& call : open) {
      if (!owns(call)) continue;
      Pass& pass = call.pass;
      pass.seconds += to_seconds(segment.range.length());
      pass.joules = add_known(pass.joules, joules);
    }
  }

  [[nodiscard]] Collected result(Nanos end) const {
    Collected collected{.unfinished_from = end};
    for (const Site site : query_.sites) collected.passes.push_back(passes_.at(site.index()));
    for (const auto& open : open_) {
      if (!open.empty()) {
        collected.unfinished_from = std::min(collected.unfinished_from, open.front().begin);
      }
    }
    return collected;
  }

 private:
  struct Call {
    Site site;
    std::size_t depth;
    Nanos begin;
    Pass pass;
  };

  [[nodiscard]] bool contains(Site outer, Site inner) const {
    if (!outer.is_layer() || !inner.is_layer()) return outer == inner;
    if (outer.phase() != inner.phase()) return false;
    LayerId id = inner.layer();
    while (id != kNoLayer && id != outer.layer()) id = tree_->nodes[id].parent;
    return id != kNoLayer;
  }

  const LayerTree* tree_;
  PassQuery query_;
  bool priced_;
  std::vector<Pricer> pricers_;
  std::map<std::uint32_t, std::vector<Pass>> passes_;
  std::vector<std::vector<Call>> open_{kMaxLanes};
};

/// Calls reach a device in the order in which they were made. Its timing may have begun late, but
/// has caught up by the end, so they are paired from there.
void join_device_passes(std::vector<Pass>& passes, std::vector<Pass> on_devices, bool measured) {
  std::ranges::stable_sort(on_devices, {}, &Pass::start_seconds);
  for (Pass& pass : std::views::reverse(passes)) {
    if (on_devices.empty()) {
      if (measured) pass.joules.reset();
      continue;
    }
    pass.seconds = on_devices.back().seconds;
    pass.joules = add_known(pass.joules, on_devices.back().joules);
    on_devices.pop_back();
  }
}

}  // namespace

Collected collect_passes(const Run& run, const LayerTree& tree, std::span<const Tariff> tariffs,
                         const PassQuery& query) {
  const auto collect = [&](const Run& timeline) {
    Collector collector{timeline, tree, tariffs, query};
    Timeline::replay(timeline, collector);
    return collector.result(run.info().range.end);
  };
  Collected collected = collect(run);
  const Timelines timelines{run};
  if (timelines.devices().empty()) return collected;

  std::vector<std::vector<Pass>> on_devices(query.sites.size());
  for (const auto& [device, view] : timelines.devices()) {
    const Collected more = collect(view);
    for (std::size_t i = 0; i < on_devices.size(); ++i) {
      on_devices[i].insert(on_devices[i].end(), more.passes[i].begin(), more.passes[i].end());
    }
  }
  const bool measured =
      std::ranges::any_of(tariffs, [](const Tariff& one) { return one.feed.device.has_value(); });
  for (std::size_t i = 0; i < on_devices.size(); ++i) {
    join_device_passes(collected.passes[i], std::move(on_devices[i]), measured);
  }
  return collected;
}

}  // namespace layerwatt
