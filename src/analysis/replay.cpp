#include <map>

#include "analysis/analysis.hpp"
#include "analysis/device_view.hpp"

namespace layerwatt {
namespace {

class SpanPlayer final : public TimelineObserver {
 public:
  SpanPlayer(const RunInfo& info, const LayerTree& tree, SpanSink& sink, std::string group)
      : info_{&info}, tree_{&tree}, sink_{&sink}, group_{std::move(group)} {}

  void entered(const Event& event, Site site, std::size_t /*depth*/) override {
    lanes_[event.lane].open.emplace_back(site, event.time);
  }

  void exited(const Event& event, Site /*site*/, std::size_t depth) override {
    Lane& lane = lanes_[event.lane];
    if (lane.open.size() > depth) close(event.lane, lane, event.time);
  }

  void finish() {
    for (auto& [number, lane] : lanes_) {
      while (!lane.open.empty()) close(number, lane, info_->range.end);
    }
  }

 private:
  struct Lane {
    std::optional<std::uint32_t> track;
    std::vector<std::pair<Site, Nanos>> open;
  };

  void close(std::uint16_t number, Lane& lane, Nanos end) {
    if (!lane.track) lane.track = sink_->track(group_, "lane " + std::to_string(number));
    const auto [site, begin] = lane.open.back();
    lane.open.pop_back();
    Span span{*lane.track,
              static_cast<std::uint32_t>(lane.open.size()),
              {std::max<Nanos>(0, begin - info_->range.begin), end - info_->range.begin}};
    if (site.is_layer()) {
      constexpr std::array kKinds{SpanKind::forward, SpanKind::backward, SpanKind::recompute};
      const std::string& name = tree_->nodes[site.layer()].name;
      span.kind = kKinds[static_cast<std::size_t>(site.phase())];
      span.name = name.empty() ? info_->layers[site.layer()].type : name;
    } else {
      span.kind = site == Activity::input ? SpanKind::input : SpanKind::outside;
      span.name = kActivityNames[site.layer()];
    }
    sink_->span(span);
  }

  const RunInfo* info_;
  const LayerTree* tree_;
  SpanSink* sink_;
  std::string group_;
  std::map<std::uint16_t, Lane> lanes_;
};

}  // namespace

void Analysis::replay(SpanSink& sink) const {
  const RunInfo& info = run_->info();
  const auto play = [&](const Run& timeline, const std::string& group) {
    SpanPlayer player{info, tree_, sink, group};
    Timeline::replay(timeline, player);
    player.finish();
  };
  play(*run_, "host");
  const Timelines timelines{*run_};
  for (const auto& [device, view] : timelines.devices()) play(view, info.devices[device].name);
  for (const Tariff& tariff : tariffs_) {
    WindowStream windows{timelines.of(tariff.feed.device), tariff};
    for (Window window; windows.next(window);) {
      if (!window.gain) continue;
      const auto [begin, end] = window.range;
      sink.power(tariff.feed.name, {begin - info.range.begin, end - info.range.begin},
                 window.joules / to_seconds(end - begin));
    }
  }
}

}  // namespace layerwatt
