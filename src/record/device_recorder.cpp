#include "record/device_recorder.hpp"

#include <algorithm>
#include <utility>

namespace layerwatt {
namespace {

// The two clocks drift apart, and elapsed times are single floats, so the anchor is kept recent.
constexpr Nanos kAnchorLife = 300 * kMillisecond;
constexpr Nanos kAnchorPatience = 2 * kMillisecond;
constexpr Nanos kAnchorDoubt = 100 * kMicrosecond;

}  // namespace

DeviceRecorder::DeviceRecorder(std::unique_ptr<DeviceClock> clock, std::size_t capacity)
    : clock_{std::move(clock)}, slots_(capacity) {}

DeviceRecorder::~DeviceRecorder() {
  clock_->begin_reading();
  slots_.push_back({anchor_});
  slots_.push_back({next_anchor_});
  for (const Slot& slot : slots_) {
    if (slot.stamp != nullptr) clock_->destroy(slot.stamp);
  }
  clock_->end_reading();
}

std::optional<DeviceRecorder::Lane> DeviceRecorder::enter(Site site, const void* owner,
                                                          DeviceClock::Stream stream) noexcept {
  Lane lane = 0;
  while (lane < lanes_ && (stacks_[lane].owner != owner || stacks_[lane].stream != stream)) ++lane;
  if (lane == lanes_ && lane < kMaxLanes) stacks_[lanes_++] = {owner, stream};
  const bool fits = lane < kMaxLanes && stacks_[lane].depth < kMaxDepth && has_room_for(2);
  if (!fits || !push(EventKind::enter, site.index(), lane)) {
    dropped_.fetch_add(1, std::memory_order_relaxed);
    return std::nullopt;
  }
  ++stacks_[lane].depth;
  ++open_;
  latest_ = lane;
  return lane;
}

void DeviceRecorder::exit(Lane lane) noexcept {
  if (stacks_[lane].depth == 0) return;
  --stacks_[lane].depth;
  --open_;
  push(EventKind::exit, 0, lane);
}

void DeviceRecorder::mark(EventKind kind, std::uint32_t value) noexcept {
  if (lanes_ > 0 && has_room_for(1)) push(kind, value, latest_);
}

/// Room is kept for the exit of every open span.
bool DeviceRecorder::has_room_for(std::size_t events) const noexcept {
  const std::uint64_t held =
      written_.load(std::memory_order_relaxed) - read_.load(std::memory_order_acquire);
  return held + open_ + events <= slots_.size();
}

bool DeviceRecorder::push(EventKind kind, std::uint32_t value, Lane lane) noexcept {
  const std::uint64_t position = written_.load(std::memory_order_relaxed);
  Slot& slot = slots_[position % slots_.size()];
  slot.event = {now(), value, lane, kind};
  slot.queued = clock_->record(slot.stamp, stacks_[lane].stream);
  if (!slot.queued && kind != EventKind::exit) return false;
  written_.store(position + 1, std::memory_order_release);
  return true;
}

void DeviceRecorder::set_anchor() {
  Nanos before = now();
  const Nanos deadline = before + kAnchorPatience;
  if (!clock_->record_aside(next_anchor_)) return;
  for (Nanos asked = now(); asked < deadline; asked = now()) {
    const DeviceClock::State state = clock_->state(next_anchor_);
    if (state == DeviceClock::State::failed) return;
    if (state == DeviceClock::State::pending) {
      before = asked;
      continue;
    }
    const Nanos after = now();
    if (after - before > kAnchorDoubt && anchor_time_) return;
    std::swap(anchor_, next_anchor_);
    anchor_time_ = before + ((after - before) / 2);
    return;
  }
}

/// Nothing while the stamp is pending. A stamp that is lost gets the earliest time it could have.
std::optional<Nanos> DeviceRecorder::time_of(const Slot& slot) {
  const auto state = slot.queued ? clock_->state(slot.stamp) : DeviceClock::State::failed;
  if (state == DeviceClock::State::pending) return std::nullopt;
  if (state == DeviceClock::State::reached) {
    if (!anchor_time_) return std::nullopt;
    if (const auto elapsed = clock_->elapsed(anchor_, slot.stamp)) return *anchor_time_ + *elapsed;
  }
  if (slot.event.kind == EventKind::exit) dropped_.fetch_add(1, std::memory_order_relaxed);
  return slot.event.time;
}

bool DeviceRecorder::read() {
  // A stamp that is being queued right now is a little older than it looks.
  Nanos until = now() - kMillisecond;
  const std::uint64_t written = written_.load(std::memory_order_acquire);
  std::uint64_t read = read_.load(std::memory_order_relaxed);
  if (read < written) {
    clock_->begin_reading();
    if (!anchor_time_ || now() - *anchor_time_ > kAnchorLife) set_anchor();
    for (; read < written; ++read) {
      Slot& slot = slots_[read % slots_.size()];
      const auto time = time_of(slot);
      if (!time) {
        until = std::min(until, slot.event.time - kMillisecond);
        break;
      }
      if (slot.queued && anchor_time_ && *time - *anchor_time_ > 2 * kAnchorLife &&
          clock_->state(slot.stamp) == DeviceClock::State::reached) {
        // The side stream may be stuck behind the job's work, and any stamp whose time is known
        // serves.
        std::swap(anchor_, slot.stamp);
        anchor_time_ = time;
      }
      Event& event = ready_.emplace_back(slot.event);
      Nanos& lane_time = lane_times_[event.lane];
      event.time = lane_time = std::max({std::min(*time, now()), lane_time, complete_until_});
    }
    clock_->end_reading();
    read_.store(read, std::memory_order_release);
  }
  complete_until_ = std::max(complete_until_, until);
  return read == written;
}

Nanos DeviceRecorder::take(std::vector<Event>& out) {
  std::ranges::stable_sort(ready_, {}, &Event::time);
  const auto later = std::ranges::lower_bound(ready_, complete_until_, {}, &Event::time);
  out.insert(out.end(), ready_.begin(), later);
  ready_.erase(ready_.begin(), later);
  return complete_until_;
}

}  // namespace layerwatt
