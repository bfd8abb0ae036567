#include "trace/trace_steps.hpp"

#include <algorithm>
#include <map>

#include "timeline/steps.hpp"

namespace layerwatt::trace {
namespace {

template <typename Visit>
void each_on_host(const TraceProcess& process, const Visit& visit) {
  for (const TraceTrack& track : process.tracks) {
    if (track.device) continue;
    for (const TraceEvent& event : track.events) {
      if (!event.background) visit(event);
    }
  }
}

/// Puts ranges in order. One that lies inside another is dropped, and overlaps are trimmed.
std::vector<TimeRange> make_disjoint(std::vector<TimeRange> ranges) {
  std::ranges::sort(ranges, {}, [](TimeRange range) { return std::pair{range.begin, -range.end}; });
  std::vector<TimeRange> kept;
  for (const TimeRange& range : ranges) {
    const Nanos begin = kept.empty() ? range.begin : std::max(range.begin, kept.back().end);
    if (range.end > begin) kept.push_back({begin, range.end});
  }
  return kept;
}

/// A step runs from the end of one call to the end of the next, so it holds the wait for input.
std::vector<TimeRange> steps_from_calls(const TraceProcess& process) {
  std::map<NameId, double> time;
  each_on_host(process, [&](const TraceEvent& event) {
    if (event.role == TraceRole::function) time[event.name] += to_seconds(event.length);
  });
  if (time.empty()) return {};
  const NameId name =
      std::ranges::max_element(time, {}, [](const auto& entry) { return entry.second; })->first;
  std::vector<TimeRange> calls;
  each_on_host(process, [&](const TraceEvent& event) {
    if (event.role == TraceRole::function && event.name == name) {
      calls.push_back({event.begin, event.end()});
    }
  });
  calls = make_disjoint(std::move(calls));
  if (calls.empty()) return {};
  std::optional<Nanos> fetch;
  each_on_host(process, [&](const TraceEvent& event) {
    if (event.role == TraceRole::input && event.begin < calls[0].begin) {
      fetch = std::max(fetch.value_or(event.begin), event.begin);
    }
  });
  calls[0].begin = fetch.value_or(calls[0].begin);
  for (std::size_t i = 1; i < calls.size(); ++i) calls[i].begin = calls[i - 1].end;
  return calls;
}

struct StepContent {
  std::size_t launches = 0;
  Nanos device_end = 0;
  bool works = false;
  bool compiles = false;
};

std::vector<StepContent> survey_steps(const TraceProcess& process, std::span<const Launch> launches,
                                      const std::vector<TimeRange>& ranges) {
  std::vector<StepContent> contents(ranges.size() + 1);  // The last is for what is in no step.
  const auto content_at = [&](Nanos time) -> StepContent& {
    const auto step = std::ranges::upper_bound(ranges, time, {}, &TimeRange::end);
    const bool inside = step != ranges.end() && step->begin <= time;
    return inside ? contents[static_cast<std::size_t>(step - ranges.begin())] : contents.back();
  };
  each_on_host(process, [&](const TraceEvent& event) {
    if (event.role >= TraceRole::host_collective) content_at(event.begin).works = true;
    if (event.role == TraceRole::compile) content_at(event.begin).compiles = true;
  });
  for (const Launch& launch : launches) {
    StepContent& content = content_at(event_at(process, launch.call).begin);
    ++content.launches;
    content.device_end = std::max(content.device_end, event_at(process, launch.work).end());
  }
  contents.pop_back();
  return contents;
}

/// How many steps come before those that the end of the recording cut off.
std::size_t whole_steps(const std::vector<StepContent>& contents) {
  std::size_t count = contents.size();
  while (count > 0 && contents[count - 1].launches == 0) --count;
  if (count == 0) return contents.size();
  const bool thin =
      count > 1 && 5 * contents[count - 1].launches < 4 * contents[count - 2].launches;
  return thin && !contents[count - 2].compiles ? count - 1 : count;
}

/// When the devices finished the work launched before `step`, if the step's own work queued behind
/// it. Otherwise 0.
Nanos end_of_backlog(const TraceProcess& process, std::span<const Launch> launches,
                     TimeRange step) {
  std::optional<std::uint32_t> first_link;  // Launches are numbered in order.
  Nanos own_end = 0;
  for (const Launch& launch : launches) {
    const TraceEvent& call = event_at(process, launch.call);
    if (call.begin < step.begin || call.begin >= step.end) continue;
    first_link = std::min(first_link.value_or(call.link), call.link);
    own_end = std::max(own_end, event_at(process, launch.work).end());
  }
  Nanos end = 0;
  for (const TraceTrack& track : process.tracks) {
    if (!track.device) continue;
    for (const TraceEvent& event : track.events) {
      if (event.begin >= own_end) break;
      const bool earlier = event.link != 0 && event.link < first_link && event.end() < own_end;
      if (earlier) end = std::max(end, event.end());
    }
  }
  return end;
}

/// Steps from the host's ranges, stretched over the device work that each launched.
ProcessSteps extend_over_device_work(const TraceProcess& process, std::span<const Launch> launches,
                                     const std::vector<TimeRange>& ranges) {
  ProcessSteps steps;
  const std::vector<StepContent> contents = survey_steps(process, launches, ranges);
  const bool any_works = std::ranges::any_of(contents, &StepContent::works);
  const std::size_t whole = whole_steps(contents);
  for (std::size_t i = 0; i < whole; ++i) {
    if (any_works && !contents[i].works) continue;
    // Device work belongs to the step that launched it, and holds up the next.
    const Nanos begin = std::max(ranges[i].begin, steps.ranges.empty()
                                                      ? end_of_backlog(process, launches, ranges[i])
                                                      : steps.ranges.back().end);
    if (contents[i].compiles && steps.warmup == steps.ranges.size()) ++steps.warmup;
    steps.ranges.push_back({begin, std::max({begin, ranges[i].end, contents[i].device_end})});
  }
  if (steps.warmup == steps.ranges.size()) steps.warmup = 0;
  steps.dropped = ranges.size() - steps.ranges.size();
  return steps;
}

/// Nothing if the trace does not have this source of steps.
std::optional<ProcessSteps> steps_by(StepSource source, const TraceProcess& process,
                                     std::span<const Launch> launches) {
  std::vector<TimeRange> ranges;
  if (source == StepSource::calls) ranges = steps_from_calls(process);
  if (source == StepSource::marks) {
    each_on_host(process, [&](const TraceEvent& event) {
      if (event.role == TraceRole::step) ranges.push_back({event.begin, event.end()});
    });
    ranges = make_disjoint(std::move(ranges));
    ProcessSteps on_device{make_disjoint(process.device_steps)};
    if (ranges.empty() && !on_device.ranges.empty()) return on_device;
  }
  if (ranges.empty()) return std::nullopt;
  return extend_over_device_work(process, launches, ranges);
}

/// The whole recording, without the profiler's own start and stop.
TimeRange window_of(const TraceProcess& process) {
  TimeRange window = process.range;
  each_on_host(process, [&](const TraceEvent& event) {
    if (event.role != TraceRole::profiler) return;
    if (event.begin - process.range.begin < process.range.end - event.end()) {
      window.begin = std::max(window.begin, event.end());
    } else {
      window.end = std::min(window.end, event.begin);
    }
  });
  // The device may still be at work while the profiler stops.
  for (const TraceTrack& track : process.tracks) {
    if (!track.device) continue;
    for (const TraceEvent& event : track.events) {
      window = {std::min(window.begin, event.begin), std::max(window.end, event.end())};
    }
  }
  return window.length() > 0 ? window : process.range;
}

}  // namespace

ProcessSteps find_steps(const TraceProcess& process, std::span<const Launch> launches) {
  for (const StepSource source : step_sources(Recording::trace)) {
    std::optional<ProcessSteps> steps = steps_by(source, process, launches);
    if (!steps) continue;
    if (steps->ranges.empty()) break;
    steps->source = source;
    return std::move(*steps);
  }
  return {{window_of(process)}, StepSource::window};
}

}  // namespace layerwatt::trace
