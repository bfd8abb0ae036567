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
    if (!lane.track) {
      lane.track = sink_->track(
          group_, (info_->viewed_device ? "stream " : "thread ") + std::to_string(number));
    }
    const auto [site, begin] = lane.open.back();
    lane.open.pop_back();
    Span span{*lane.track,
              static_cast<std::uint32_t>(lane.open.size()),
              {std::max<Nanos>(0, begin - info_->range.begin), end - info_->range.begin}};
    if (site.is_layer()) {
      const std::string& name = tree_->nodes[site.layer()].name;
      span.kind = span_kind(site.phase());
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

/// The sensor's own readings, moved back by its lag. Updates that are placed too loosely for their
/// length are joined, as the doubt would show as spikes.
void play_power(const Run& run, const Tariff& tariff, SpanSink& sink) {
  const TimeRange whole = run.info().range;
  const bool estimated =
      run.info().counters[tariff.feed.meter.counter].quantity == Quantity::cpu_nanoseconds;
  const Nanos lag = tariff.response.delay -
                    (tariff.response.sampled ? tariff.response.window / 2 : 0) + whole.begin;
  std::optional<Nanos> begin;
  double joules = 0;
  TickStream ticks{run, tariff.feed.meter};
  for (const Tick* tick = ticks.peek(); tick != nullptr; ticks.pop(), tick = ticks.peek()) {
    const Nanos end = tick->time - lag;
    if (begin && tick->joules) {
      joules += *tick->joules;
      const Nanos shortest = estimated
                                 ? 25 * kMillisecond
                                 : to_nanos(tariff.response.sampled ? 0 : 20 * tick->step_spread);
      if (end - *begin <= shortest) continue;
      const TimeRange range{std::max<Nanos>(0, *begin), std::min(end, whole.length())};
      if (range.length() > 0) {
        sink.power(tariff.feed.name, range, joules / to_seconds(end - *begin));
      }
    }
    begin = end;
    joules = 0;
  }
}

}  // namespace

void Analysis::replay(SpanSink& sink) const {
  const RunInfo& info = run_->info();
  const auto play = [&](const Run& timeline, const std::string& group) {
    SpanPlayer player{timeline.info(), tree_, sink, group};
    Timeline::replay(timeline, player);
    player.finish();
  };
  play(*run_, "host");
  const Timelines timelines{*run_};
  for (const auto& [device, view] : timelines.devices()) play(view, info.devices[device].name);
  for (const Tariff& tariff : tariffs_) play_power(*run_, tariff, sink);
}

}  // namespace layerwatt
