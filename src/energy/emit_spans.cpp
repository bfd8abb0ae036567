// Sends a run's spans and power readings to a SpanSink, for the timeline viewers.
#include <map>

#include "energy/fitted_run.hpp"
#include "timeline/device_view.hpp"

namespace layerwatt {
namespace {

class SpanEmitter final : public TimelineObserver {
 public:
  SpanEmitter(const RunInfo& info, const LayerTree& tree, SpanSink& sink, std::string group)
      : info_{&info}, tree_{&tree}, sink_{&sink}, group_{std::move(group)} {}

  void cut(const Event& event, OpenSpans open) override { exited(event, open); }

  void exited(const Event& event, OpenSpans open) override {
    const auto [track, fresh] = tracks_.try_emplace(event.lane);
    if (fresh) {
      track->second = sink_->track(
          group_, (info_->viewed_device ? "stream " : "thread ") + std::to_string(event.lane));
    }
    const Site site = open.back().site;
    const Nanos start = info_->range.begin;
    Span span{track->second,
              static_cast<std::uint32_t>(open.size() - 1),
              {std::max<Nanos>(0, open.back().begin - start), event.time - start}};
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

 private:
  const RunInfo* info_;
  const LayerTree* tree_;
  SpanSink* sink_;
  std::string group_;
  std::map<std::uint16_t, std::uint32_t> tracks_;  // By lane.
};

/// Sends a sensor's own readings, shifted back by its lag. Intervals that are short against their
/// timing error are merged, since that error would show as spikes.
void emit_sensor(const Run& run, const PowerModel& model, SpanSink& sink) {
  const TimeRange whole = run.info().range;
  const bool estimated =
      run.info().counters[model.sensor.meter.counter].quantity == Quantity::cpu_nanoseconds;
  const Nanos lag =
      model.response.delay - (model.response.sampled ? model.response.window / 2 : 0) + whole.begin;
  std::optional<Nanos> begin;
  double joules = 0;
  TickStream ticks{run, model.sensor.meter};
  for (const Tick* tick = ticks.peek(); tick != nullptr; ticks.pop(), tick = ticks.peek()) {
    const Nanos end = tick->time - lag;
    if (begin && tick->joules) {
      joules += *tick->joules;
      const Nanos shortest = estimated
                                 ? 25 * kMillisecond
                                 : to_nanos(model.response.sampled ? 0 : 20 * tick->step_spread);
      if (end - *begin <= shortest) continue;
      const TimeRange range{std::max<Nanos>(0, *begin), std::min(end, whole.length())};
      if (range.length() > 0) {
        sink.power(model.sensor.name, range, joules / to_seconds(end - *begin));
      }
    }
    begin = end;
    joules = 0;
  }
}

}  // namespace

void FittedRun::emit_spans(SpanSink& sink) const {
  const RunInfo& info = run_->info();
  const auto emit = [&](const Run& timeline, const std::string& group) {
    SpanEmitter player{timeline.info(), tree_, sink, group};
    Timeline::walk(timeline, player);
  };
  emit(*run_, "host");
  const Timelines timelines{*run_};
  for (const auto& [device, view] : timelines.devices()) emit(view, info.devices[device].name);
}

void FittedRun::emit_power(SpanSink& sink) const {
  for (const PowerModel& model : models_) emit_sensor(*run_, model, sink);
}

}  // namespace layerwatt
