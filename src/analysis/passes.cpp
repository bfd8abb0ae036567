#include "analysis/passes.hpp"

#include <algorithm>
#include <map>

namespace layerwatt {
namespace {

/// Prices segments, which must come in order of time, by one counter.
class Pricer {
 public:
  Pricer(const Run& run, const Tariff& tariff) : tariff_{&tariff}, windows_{run, tariff} {}

  std::optional<double> joules(const Segment& segment) {
    // Lanes that run at once give segments with the same range, one after the other.
    if (segment.range.begin != priced_.begin || segment.range.end != priced_.end) {
      priced_ = segment.range;
      gained_seconds_ = integrate_gain(segment.range);
    }
    if (!gained_seconds_) return std::nullopt;
    return *gained_seconds_ * segment.weight * tariff_->watts[segment.site.index()];
  }

 private:
  std::optional<double> integrate_gain(TimeRange range) {
    std::optional<double> sum = 0;
    while (range.length() > 0) {
      while (window_.range.end <= range.begin) {
        if (!windows_.next(window_)) return std::nullopt;
      }
      const Nanos end = std::min(range.end, window_.range.end);
      sum = sum && window_.gain
                ? std::optional{*sum + (*window_.gain * to_seconds(end - range.begin))}
                : std::nullopt;
      range.begin = end;
    }
    return sum;
  }

  const Tariff* tariff_;
  WindowStream windows_;
  Window window_;
  TimeRange priced_;
  std::optional<double> gained_seconds_;
};

class Collector final : public TimelineObserver {
 public:
  Collector(const Run& run, const LayerTree& tree, std::span<const Tariff> tariffs,
            std::span<const Site> wanted)
      : tree_{&tree}, start_{run.info().range.begin} {
    for (const Tariff& tariff : tariffs) pricers_.emplace_back(run, tariff);
    for (const Site site : wanted) passes_[site.index()];
  }

  void entered(const Event& event, Site site, std::size_t depth) override {
    auto& open = open_[event.lane];
    while (!open.empty() && open.back().depth >= depth) open.pop_back();  // Their exits were lost.
    if (!passes_.contains(site.index())) return;
    Pass pass{.start_seconds = to_seconds(event.time - start_)};
    if (!pricers_.empty()) pass.joules = 0;
    open.push_back({site, depth, pass});
  }

  void exited(const Event& event, Site site, std::size_t depth) override {
    auto& open = open_[event.lane];
    if (open.empty() || open.back().depth != depth || open.back().site != site) return;
    passes_[site.index()].push_back(open.back().pass);
    open.pop_back();
  }

  void segment(const Segment& segment) override {
    auto& open = open_[segment.lane];
    // As in the report's rows, a call owns its own time and its descendants' in the same phase.
    const auto owns = [&](const Call& call) { return contains(call.site, segment.site); };
    if (std::ranges::none_of(open, owns)) return;
    std::optional<double> joules = 0;
    for (Pricer& pricer : pricers_) {
      const auto part = pricer.joules(segment);
      joules = joules && part ? std::optional{*joules + *part} : std::nullopt;
    }
    for (Call& call : open) {
      if (!owns(call)) continue;
      Pass& pass = call.pass;
      pass.seconds += to_seconds(segment.range.length());
      pass.joules = pass.joules && joules ? std::optional{*pass.joules + *joules} : std::nullopt;
    }
  }

  [[nodiscard]] const std::vector<Pass>& passes_of(Site site) const {
    return passes_.at(site.index());
  }

 private:
  struct Call {
    Site site;
    std::size_t depth;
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
  Nanos start_;
  std::vector<Pricer> pricers_;
  std::map<std::uint32_t, std::vector<Pass>> passes_;
  std::vector<std::vector<Call>> open_{kMaxLanes};
};

}  // namespace

std::vector<std::vector<Pass>> collect_passes(const Run& run, const LayerTree& tree,
                                              std::span<const Tariff> tariffs,
                                              std::span<const Site> wanted) {
  Collector collector{run, tree, tariffs, wanted};
  Timeline::replay(run, collector);
  std::vector<std::vector<Pass>> passes;
  for (const Site site : wanted) passes.push_back(collector.passes_of(site));
  return passes;
}

}  // namespace layerwatt
