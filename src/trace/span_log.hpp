// Turns a trace's many tracks into a run's batches of events.
#pragma once

#include <deque>
#include <vector>

#include "schema/run.hpp"

namespace layerwatt::trace {

/// Collects spans track by track, and returns them as batches in time order, packed into at most
/// kMaxLanes lanes.
class SpanLog {
 public:
  /// Times are moved by `shift`, and cut to `range`.
  SpanLog(TimeRange range, Nanos shift) : range_{range}, shift_{shift} {}

  void next_track() { tracks_.emplace_back(); }
  void enter(Nanos time, CostKey key) { add(time, key, EventKind::enter); }
  void exit(Nanos time, std::uint32_t value) { add(time, value, EventKind::exit); }

  std::vector<EventBatch> finish(Diagnostics& warnings);
  /// How long no span was open. It is known once finished.
  [[nodiscard]] Nanos idle() const { return range_.length() - busy_; }

 private:
  struct Thread {
    std::deque<Event> events;
    std::size_t depth = 0;
    std::size_t lane = kMaxLanes;
  };

  void add(Nanos time, std::uint32_t value, EventKind kind);
  void take(Thread& track);

  TimeRange range_;
  Nanos shift_;
  std::deque<Thread> tracks_;
  std::vector<std::vector<Event>> open_{kMaxLanes};
  std::vector<EventBatch> batches_;
  std::size_t dropped_ = 0;
  std::size_t open_spans_ = 0;
  Nanos last_time_ = 0;
  Nanos busy_ = 0;
};

}  // namespace layerwatt::trace
