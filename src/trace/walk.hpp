// Two ways to iterate over a trace's events: nested within one track, and in time order over all
// tracks.
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "schema/trace.hpp"

namespace layerwatt::trace {

/// Walks a track as a tree. `enter(index, range, parent)` gives the state that an event's children
/// get, and `leave(state, range)` follows them. Clocks let neighbours overlap a little, so the
/// ranges are trimmed to nest.
template <typename State, typename Enter, typename Leave>
void walk_nested(const TraceEvents& events, const State& top, const Enter& enter,
                 const Leave& leave) {
  struct Open {
    State state;
    TimeRange range;
  };
  std::vector<Open> open;
  Nanos floor = INT64_MIN;
  const auto close = [&] {
    leave(open.back().state, open.back().range);
    floor = open.back().range.end;
    open.pop_back();
  };
  for (std::size_t index = 0; index < events.size(); ++index) {
    const TraceEvent& event = events[index];
    while (!open.empty() && open.back().range.end <= event.begin + (event.length / 2)) close();
    floor = std::max(floor, event.begin);
    TimeRange range{floor, std::max(floor, event.end())};
    if (!open.empty()) range.end = std::min(range.end, open.back().range.end);
    open.push_back({enter(index, range, open.empty() ? top : open.back().state), range});
  }
  while (!open.empty()) close();
}

template <typename State, typename Enter>
void walk_nested(const TraceEvents& events, const State& top, const Enter& enter) {
  walk_nested(events, top, enter, [](const State&, TimeRange) {});
}

/// Calls `visit(track, event)` for all the events of some tracks, by their start.
template <typename Visit>
void walk_in_time(std::span<const TraceTrack* const> tracks, const Visit& visit) {
  struct Cursor {
    const TraceTrack* track;
    const TraceEvent* next;
  };
  std::vector<Cursor> heap;
  for (const TraceTrack* track : tracks) {
    if (track->events.size() > 0) heap.push_back({track, track->events.begin()});
  }
  const auto start = [](const Cursor& cursor) { return cursor.next->begin; };
  std::ranges::make_heap(heap, std::greater{}, start);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater{}, start);
    auto& [track, next] = heap.back();
    const Nanos until = heap.size() > 1 ? start(heap.front()) : INT64_MAX;
    for (; next != track->events.end() && next->begin <= until; ++next) visit(*track, *next);
    if (next == track->events.end()) {
      heap.pop_back();
    } else {
      std::ranges::push_heap(heap, std::greater{}, start);
    }
  }
}

}  // namespace layerwatt::trace
