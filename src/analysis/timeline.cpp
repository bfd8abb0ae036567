#include "analysis/timeline.hpp"

#include <algorithm>

namespace layerwatt {
namespace {

// The process is idle while it uses under a tenth of a core. Linux brings other threads' CPU time
// up to date only at scheduler ticks, up to 10 ms apart, so shorter lulls prove nothing.
constexpr Nanos kBusyOneIn = 10;
constexpr Nanos kShortestIdle = 20 * kMillisecond;

}  // namespace

Timeline::Timeline(const Run& run, TimelineObserver* observer)
    : run_{&run}, observer_{observer}, time_{run.info().range.begin} {
  const RunInfo& info = run.info();
  if (info.viewed_device) {
    if (info.devices[*info.viewed_device].idle_between_spans) idle_ = info.range;
  } else if (const auto counter = cpu_time_counter_of(info)) {
    cpu_.emplace(run, *counter);
    idle_ = next_idle();
  }
}

void Timeline::replay(const Run& run, TimelineObserver& observer) {
  Timeline timeline{run, &observer};
  for (std::vector<Segment> segments; timeline.next(segments);) {
  }
}

bool Timeline::next(std::vector<Segment>& segments) {
  segments.clear();
  const Nanos end = run_->info().range.end;
  if (time_ >= end) return false;
  const bool past_last = batch_ == run_->event_batches();
  const EventBatch batch = past_last ? EventBatch{.range = {end, end}} : run_->events(batch_++);
  if (batch_ == 1 || batch.range.begin > time_) {  // What came before is not known.
    for (const std::uint16_t lane : std::exchange(active_, {})) stacks_[lane].clear();
    advance(std::min(batch.range.begin, end), segments);
    for (const Event& span : batch.open) apply(span, false);
  }
  for (const Event& event : batch.events) {
    if (event.time > end) break;
    advance(event.time, segments);
    apply(event, observer_ != nullptr);
  }
  advance(std::min(batch.range.end, end), segments);
  return true;
}

void Timeline::apply(const Event& event, bool announce) {
  std::vector<Site>& stack = stacks_[event.lane];
  if (event.kind == EventKind::enter) {
    Site site = Site::at(event.value);
    if (!site.exists_among(run_->info().layers.size())) site = Activity::other;
    if (announce) observer_->entered(event, site, stack.size());
    if (stack.empty()) active_.push_back(event.lane);
    stack.push_back(site);
  } else if (event.kind == EventKind::continued_call) {
    if (announce && !stack.empty()) observer_->continued(stack.back());
  } else if (event.kind != EventKind::exit) {
    const bool is_known = event.kind != EventKind::unsampled_call ||
                          Site::at(event.value).exists_among(run_->info().layers.size());
    if (announce && is_known) observer_->marked(event);
  } else if (!stack.empty()) {
    if (announce) observer_->exited(event, stack.back(), stack.size() - 1);
    stack.pop_back();
    if (stack.empty()) std::erase(active_, event.lane);
  }
}

void Timeline::advance(Nanos until, std::vector<Segment>& segments) {
  if (until <= time_) return;
  if (!active_.empty()) {
    // A thread that waits for input, or is in nothing known, while another computes holds nothing
    // up.
    const auto works = [&](std::uint16_t lane) {
      return stacks_[lane].back() != Activity::input && stacks_[lane].back() != Activity::other;
    };
    const auto working = static_cast<std::size_t>(std::ranges::count_if(active_, works));
    const float weight = 1.0F / static_cast<float>(working > 0 ? working : active_.size());
    for (const std::uint16_t lane : active_) {
      if (working == 0 || works(lane)) {
        emit({{time_, until}, stacks_[lane].back(), lane, weight}, segments);
      }
    }
    time_ = until;
  }
  while (time_ < until) {
    while (idle_ && idle_->end <= time_) idle_ = next_idle();
    const TimeRange idle = idle_.value_or(TimeRange{until, until});
    const bool is_idle = idle.begin <= time_;
    const Nanos stop = std::min(until, is_idle ? idle.end : idle.begin);
    emit({{time_, stop}, is_idle ? Activity::idle : Activity::other}, segments);
    time_ = stop;
  }
}

void Timeline::emit(const Segment& segment, std::vector<Segment>& segments) {
  segments.push_back(segment);
  if (observer_ != nullptr) observer_->segment(segment);
}

std::optional<TimeRange> Timeline::next_idle() {
  TimeRange lull;
  while (const auto reading = cpu_ ? cpu_->next() : std::nullopt) {
    const auto last = std::exchange(last_cpu_, reading);
    if (!last || !last->value || !reading->value) continue;
    const auto used = static_cast<Nanos>(*reading->value - *last->value);
    if (used <= (reading->time - last->time) / kBusyOneIn) {
      lull = {lull.length() > 0 ? lull.begin : last->time, reading->time};
    } else if (lull.length() >= kShortestIdle) {
      return lull;
    } else {
      lull = {};
    }
  }
  return lull.length() >= kShortestIdle ? std::optional{lull} : std::nullopt;
}

}  // namespace layerwatt
