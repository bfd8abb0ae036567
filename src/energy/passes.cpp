#include "energy/passes.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

#include "energy/segment_energy.hpp"
#include "energy/series.hpp"
#include "timeline/device_view.hpp"

namespace layerwatt {
namespace {

/// Whether `inner` is `outer`, or a descendant of it in the same phase. As in the report's rows, a
/// call owns the costs of exactly these.
bool contains(const LayerTree& tree, Site outer, Site inner) {
  if (!outer.is_layer() || !inner.is_layer()) return outer == inner;
  if (outer.phase() != inner.phase()) return false;
  LayerId id = inner.layer();
  while (id != kNoLayer && id != outer.layer()) id = tree.nodes[id].parent;
  return id != kNoLayer;
}

/// The joules of one timeline's segments, by all the sensors that follow it.
class TimelineEnergy {
 public:
  TimelineEnergy(const Run& timeline, std::span<const PowerModel> models) {
    for (const PowerModel& model : models) {
      if (model.sensor.device == timeline.info().viewed_device) {
        sensors_.emplace_back(timeline, model);
      }
    }
  }

  std::optional<double> joules(const Segment& segment) {
    std::optional<double> sum = 0;
    for (SegmentEnergy& sensor : sensors_) sum = add_known(sum, sensor.joules(segment));
    return sum;
  }

 private:
  std::vector<SegmentEnergy> sensors_;
};

/// Finds the calls of the query's sites on one timeline.
class PassCollector final : public TimelineObserver {
 public:
  PassCollector(const Run& timeline, const LayerTree& tree, std::span<const PowerModel> models,
                const PassQuery& query)
      : collected{std::vector<std::vector<Pass>>(query.sites.size()), timeline.info().range.end},
        ranges(timeline.info().kernels.empty() ? 0 : query.sites.size()),
        tree_{&tree},
        query_{query},
        has_energy_{!models.empty()},
        energy_{timeline, models} {
    for (std::size_t i = 0; i < query.sites.size(); ++i) places_.emplace(query.sites[i].index(), i);
    Timeline::walk(timeline, *this);
  }

  void entered(const Event& event, OpenSpans open) override {
    if (!places_.contains(open.back().key) || event.time < query_.begun_from) return;
    Pass pass{.start_seconds = to_seconds(event.time - query_.origin)};
    if (has_energy_) pass.joules = 0;
    calls_[event.lane].push_back({open.back().site, open.size(), pass});
  }

  void exited(const Event& event, OpenSpans open) override {
    const auto pass = close(event, open);
    if (!pass || event.time <= query_.ended_after) return;
    for (auto [place, end] = places_.equal_range(open.back().key); place != end; ++place) {
      collected.passes[place->second].push_back(*pass);
      if (!ranges.empty()) ranges[place->second].push_back({open.back().begin, event.time});
    }
  }

  void cut(const Event& event, OpenSpans open) override {
    if (close(event, open) && event.time >= end_) {
      collected.unfinished_from = std::min(collected.unfinished_from, open.back().begin);
    }
  }

  void segment(const Segment& segment) override {
    std::vector<Call>& calls = calls_[segment.lane];
    const auto owns = [&](const Call& call) { return contains(*tree_, call.site, segment.site); };
    if (std::ranges::none_of(calls, owns)) return;
    const std::optional<double> joules = energy_.joules(segment);
    for (Call& call : calls) {
      if (!owns(call)) continue;
      call.pass.seconds += to_seconds(segment.range.length());
      call.pass.joules = add_known(call.pass.joules, joules);
    }
  }

  CollectedPasses collected;
  std::vector<std::vector<TimeRange>> ranges;  ///< Of each pass, if the run has kernels.

 private:
  struct Call {
    Site site;
    std::size_t depth;
    Pass pass;
  };

  /// Nothing if the span that ends is none of the query's calls.
  std::optional<Pass> close(const Event& event, OpenSpans open) {
    std::vector<Call>& calls = calls_[event.lane];
    if (calls.empty() || calls.back().depth != open.size()) return std::nullopt;
    const Pass pass = calls.back().pass;
    calls.pop_back();
    return pass;
  }

  const LayerTree* tree_;
  PassQuery query_;
  bool has_energy_;
  TimelineEnergy energy_;
  Nanos end_ = collected.unfinished_from;
  std::multimap<CostKey, std::size_t> places_;       // Of each site in the query.
  std::vector<std::vector<Call>> calls_{kMaxLanes};  // Those under way, by lane.
};

/// In a trace, a device's timeline has kernels but no layer calls. This adds each kernel's joules
/// to the host call during which it was launched. If a kernel was launched in no call of a site
/// that owns it, all that site's calls get unknown joules.
class KernelCollector final : public TimelineObserver {
 public:
  KernelCollector(const Run& run, const Run& device, const LayerTree& tree,
                  std::span<const PowerModel> models, const PassQuery& query, PassCollector& host)
      : run_{&run},
        sites_{query.sites},
        energy_{device, models},
        host_{&host},
        owners_(Site::count(run.info().layers.size())) {
    for (std::size_t site = 0; site < owners_.size(); ++site) {
      if (!Site::at(site).exists_among(tree.nodes.size())) continue;
      for (std::size_t i = 0; i < query.sites.size(); ++i) {
        if (contains(tree, query.sites[i], Site::at(site))) owners_[site].push_back(i);
      }
    }
    Timeline::walk(device, *this);
    for (const std::size_t i : incomplete_) {
      for (Pass& pass : host.collected.passes[i]) pass.joules.reset();
    }
  }

  void segment(const Segment& segment) override {
    if (owners_[segment.site.index()].empty()) return;
    joules_[segment.lane] = add_known(joules_[segment.lane], energy_.joules(segment));
  }

  void exited(const Event& event, OpenSpans open) override {
    const std::optional<double> joules = std::exchange(joules_[event.lane], 0);
    const Nanos launched = run_->launch_time(event.value);
    for (const std::size_t i : owners_[open.back().site.index()]) {
      // Passes are in the order of their ends, and at most one on each lane holds the launch.
      const std::vector<TimeRange>& ranges = host_->ranges[i];
      const auto first = std::ranges::lower_bound(ranges, launched, {}, &TimeRange::end);
      const auto last = first + std::min<std::ptrdiff_t>(kMaxLanes, ranges.end() - first);
      const auto call =
          std::find_if(first, last, [&](TimeRange range) { return range.begin <= launched; });
      if (call == last) {
        // In a trace, a child's backward nodes lie outside its parent's passes, so this is expected
        // there.
        const Site site = open.back().site;
        if (site == sites_[i] || site.phase() != Phase::backward) incomplete_.insert(i);
        continue;
      }
      Pass& pass = host_->collected.passes[i][static_cast<std::size_t>(call - ranges.begin())];
      pass.joules = add_known(pass.joules, joules);
    }
  }

 private:
  const Run* run_;
  std::span<const Site> sites_;
  TimelineEnergy energy_;
  PassCollector* host_;
  std::vector<std::vector<std::size_t>> owners_;  // For each site, the query's that contain it.
  std::vector<std::optional<double>> joules_ =
      decltype(joules_)(kMaxLanes, 0.0);  // Of the running kernel, by lane.
  std::set<std::size_t> incomplete_;      // The query's sites with a kernel that fell in no call.
};

/// Pairs host calls with device calls, which come in the same order. Device timing may have begun
/// late, so they are paired from the end.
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

CollectedPasses collect_passes(const Run& run, const LayerTree& tree,
                               std::span<const PowerModel> models, const PassQuery& query) {
  PassCollector host{run, tree, models, query};
  CollectedPasses& collected = host.collected;
  const Timelines timelines{run};
  if (timelines.devices().empty()) return std::move(collected);
  if (!run.info().kernels.empty()) {
    for (const auto& [device, view] : timelines.devices()) {
      const KernelCollector kernels{run, view, tree, models, query, host};
    }
    return std::move(collected);
  }

  std::vector<std::vector<Pass>> on_devices(query.sites.size());
  for (const auto& [device, view] : timelines.devices()) {
    const CollectedPasses more = PassCollector{view, tree, models, query}.collected;
    for (std::size_t i = 0; i < on_devices.size(); ++i) {
      on_devices[i].insert(on_devices[i].end(), more.passes[i].begin(), more.passes[i].end());
    }
  }
  const bool measured = std::ranges::any_of(
      models, [](const PowerModel& one) { return one.sensor.device.has_value(); });
  for (std::size_t i = 0; i < on_devices.size(); ++i) {
    join_device_passes(collected.passes[i], std::move(on_devices[i]), measured);
  }
  return std::move(collected);
}

}  // namespace layerwatt
