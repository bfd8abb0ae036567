#include "timeline/activity.hpp"

#include "base/statistics.hpp"
#include "timeline/device_view.hpp"
#include "timeline/steps.hpp"
#include "timeline/timeline.hpp"

namespace layerwatt {
namespace {

struct ActivityObserver final : TimelineObserver {
  ActivityObserver(const Run& timeline, std::optional<TimeRange> left_out)
      : uses(count_cost_keys(timeline.info())), steps{left_out} {
    Timeline::walk(timeline, *this);
  }

  void segment(const Segment& segment) override {
    TimeStats& use = uses[segment.key];
    ++use.visits;
    use.seconds += to_seconds(segment.range.length());
    use.wall_seconds += to_seconds(segment.range.length()) * segment.weight;
    use.squared_seconds += square(to_seconds(segment.range.length()));
    use.log_lengths += log_length(segment.range);
    steps.segment(segment);
  }
  void entered(const Event& event, OpenSpans open) override {
    const OpenSpan& span = open.back();
    ++uses[span.key].calls;
    if (span.site.is_layer() && span.site.phase() == Phase::forward && span.layers == 1) {
      ++uses[span.key].top_level.recorded_calls;
    }
    steps.entered(event, open);
  }
  void exited(const Event& event, OpenSpans open) override {
    if (TimeStats& use = uses[open.back().key]; open.back().whole && use.calls > 1) {
      const double seconds = to_seconds(event.time - open.back().begin);
      ++use.timed_calls;
      use.call_seconds += seconds;
      use.call_squares += square(seconds);
    }
    steps.exited(event, open);
  }
  void marked(const Event& event, OpenSpans open) override {
    if (event.kind == EventKind::unsampled_call) ++uses[event.value].top_level.skipped_calls;
    if (event.kind == EventKind::continued_call && !open.empty()) {
      if (std::uint64_t& calls = uses[open.back().key].calls; calls > 1) --calls;
    }
    steps.marked(event, open);
  }

  TimeStatsByKey uses;
  StepFinder steps;
};

}  // namespace

TimeStats& TimeStats::operator+=(const TimeStats& other) {
  calls += other.calls;
  visits += other.visits;
  seconds += other.seconds;
  wall_seconds += other.wall_seconds;
  squared_seconds += other.squared_seconds;
  log_lengths += other.log_lengths;
  top_level += other.top_level;
  timed_calls += other.timed_calls;
  call_seconds += other.call_seconds;
  call_squares += other.call_squares;
  return *this;
}

RunActivity measure_activity(const Run& run, std::optional<TimeRange> left_out) {
  const RunInfo& info = run.info();
  ActivityObserver host{run, left_out};
  RunActivity activity{std::move(host.uses)};
  activity.steps = host.steps.finish(info, activity.warnings);
  std::vector<Steps> on_devices;
  const Timelines timelines{run};
  for (const auto& [device, view] : timelines.devices()) {
    ActivityObserver observer{view, left_out};
    activity.devices[device] = std::move(observer.uses);
    Diagnostics repeated;
    if (!info.devices[device].idle_between_spans) {
      on_devices.push_back(observer.steps.finish(info, repeated));
    }
  }
  activity.steps = steps_of_busiest_device(on_devices).value_or(activity.steps);
  return activity;
}

}  // namespace layerwatt
