#include "trace/span_log.hpp"

#include <algorithm>
#include <functional>

namespace layerwatt::trace {
namespace {

constexpr std::size_t kBatchEvents = std::size_t{1} << 14U;

}  // namespace

std::vector<EventBatch> SpanLog::finish(Diagnostics& warnings) {
  std::erase_if(tracks_, [](const Thread& track) { return track.events.empty(); });
  std::vector<Thread*> heap;
  heap.reserve(tracks_.size());
  for (Thread& track : tracks_) heap.push_back(&track);
  const auto next = [](const Thread* track) { return track->events.front().time; };
  std::ranges::make_heap(heap, std::greater{}, next);
  batches_.push_back({.range = range_});
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater{}, next);
    take(*heap.back());
    if (heap.back()->events.empty()) {
      heap.pop_back();
    } else {
      std::ranges::push_heap(heap, std::greater{}, next);
    }
  }
  if (dropped_ > 0) {
    warnings.push_back({Code::trace_too_many_threads, dropped_, kMaxLanes});
  }
  return std::move(batches_);
}

void SpanLog::add(Nanos time, std::uint32_t value, EventKind kind) {
  tracks_.back().events.push_back(
      {std::clamp(time + shift_, range_.begin, range_.end), value, 0, kind});
}

void SpanLog::take(Thread& track) {
  Event event = track.events.front();
  track.events.pop_front();
  const bool enters = event.kind == EventKind::enter;
  if (open_spans_ > 0) busy_ += event.time - last_time_;
  last_time_ = event.time;
  open_spans_ = enters ? open_spans_ + 1 : open_spans_ - 1;
  if (enters && track.depth == 0) {
    track.lane = static_cast<std::size_t>(std::ranges::find_if(open_, &std::vector<Event>::empty) -
                                          open_.begin());
  }
  track.depth = enters ? track.depth + 1 : track.depth - 1;
  if (track.lane == kMaxLanes) {
    dropped_ += enters ? 1 : 0;
    return;
  }
  if (batches_.back().events.size() == kBatchEvents) {
    batches_.back().range.end = event.time;
    EventBatch& batch = batches_.emplace_back(EventBatch{.range = {event.time, range_.end}});
    for (const auto& lane : open_) batch.open.insert(batch.open.end(), lane.begin(), lane.end());
  }
  event.lane = static_cast<std::uint16_t>(track.lane);
  batches_.back().events.push_back(event);
  if (enters) {
    open_[track.lane].push_back(event);
  } else {
    open_[track.lane].pop_back();
  }
}

}  // namespace layerwatt::trace
