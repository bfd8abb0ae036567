#include "record/device_recorder.hpp"

#include <algorithm>
#include <utility>

namespace layerwatt {
namespace {

// The two clocks drift apart, and elapsed times are single floats, so the anchor is kept recent.
constexpr Nanos kAnchorLife = 300 * kMillisecond;
constexpr Nanos kAnchorPatience = 2 * kMillisecond;
constexpr Nanos kAnchorDoubt = 100 * kMicrosecond;
// A stamp that is reached within this of being queued had no work ahead of it. It allows for the
// driver's latency and for the doubt about the anchor.
constexpr Nanos kPrompt = 80 * kMicrosecond;

bool is_compute(Site site) {
  return site != Activity::input && site != Activity::collective && site != Activity::compile;
}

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

/// Servers make threads and streams without end, so a lane whose stamps have all been read goes to
/// the next that needs one. Gives `kMaxLanes` if there is none.
DeviceRecorder::Lane DeviceRecorder::lane_for(const void* owner,
                                              DeviceClock::Stream stream) noexcept {
  const std::uint64_t read = read_.load(std::memory_order_acquire);
  auto free = static_cast<Lane>(lanes_);
  for (Lane lane = 0; lane < static_cast<Lane>(lanes_); ++lane) {
    const LaneStack& stack = stacks_[lane];
    if (stack.owner == owner && stack.stream == stream) return lane;
    if (stack.depth == 0 && stack.written <= read && lane != latest_) free = std::min(free, lane);
  }
  if (free == kMaxLanes) return free;
  stacks_[free] = {owner, stream};
  lanes_ = std::max<std::size_t>(lanes_, free + 1);
  return free;
}

std::optional<DeviceRecorder::Lane> DeviceRecorder::enter(Site site, const void* owner,
                                                          DeviceClock::Stream stream,
                                                          bool adjoins) noexcept {
  const Lane lane = lane_for(owner, stream);
  const bool fits = lane < kMaxLanes && stacks_[lane].depth < kMaxDepth && has_room_for(2);
  const bool shares = adjoins && can_share(owner, stream);
  const Nanos time = shares ? last_queued_.time : now();
  if (!fits || !push({time, site.index(), lane, EventKind::enter}, shares)) {
    dropped_.fetch_add(1, std::memory_order_relaxed);
    return std::nullopt;
  }
  ++stacks_[lane].depth;
  ++open_;
  latest_ = lane;
  return lane;
}

void DeviceRecorder::exit(Lane lane, bool adjoins, Nanos time) noexcept {
  if (stacks_[lane].depth == 0) return;
  --stacks_[lane].depth;
  --open_;
  const bool shares = adjoins && last_queued_.lane == lane;
  push({shares ? last_queued_.time : time, 0, lane, EventKind::exit}, shares);
}

bool DeviceRecorder::can_share(const void* owner, DeviceClock::Stream stream) const noexcept {
  const Lane lane = last_queued_.lane;
  return lane < kMaxLanes && stacks_[lane].owner == owner && stacks_[lane].stream == stream;
}

void DeviceRecorder::mark(EventKind kind, std::uint32_t value) noexcept {
  if (lanes_ > 0 && has_room_for(1)) push({now(), value, latest_, kind}, false);
}

/// Room is kept for the exit of every open span.
bool DeviceRecorder::has_room_for(std::size_t events) const noexcept {
  const std::uint64_t held =
      written_.load(std::memory_order_relaxed) - read_.load(std::memory_order_acquire);
  return held + open_ + events <= slots_.size();
}

bool DeviceRecorder::push(const Event& event, bool shares_stamp) noexcept {
  const std::uint64_t position = written_.load(std::memory_order_relaxed);
  Slot& slot = slots_[position % slots_.size()];
  slot.event = event;
  slot.shares_stamp = shares_stamp;
  slot.queued = shares_stamp || clock_->record(slot.stamp, stacks_[event.lane].stream);
  last_queued_ = slot.queued ? event : Event{.lane = kMaxLanes};
  if (!slot.queued && event.kind != EventKind::exit) return false;
  stacks_[event.lane].written = position + 1;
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

/// CUDA promises no negative time, so an earlier stamp is asked for the other way round. Each call
/// contends with the job for the driver, so the likelier order comes first.
std::optional<Nanos> DeviceRecorder::since_anchor(const Slot& slot) {
  const auto ask = [&](bool is_earlier) {
    return is_earlier ? clock_->elapsed(slot.stamp, anchor_) : clock_->elapsed(anchor_, slot.stamp);
  };
  const bool was_queued_earlier = slot.event.time < anchor_time_;
  std::optional<Nanos> length;
  for (const bool is_earlier : {was_queued_earlier, !was_queued_earlier}) {
    length = ask(is_earlier);
    if (length > 0) return is_earlier ? -*length : *length;
  }
  return length == 0 ? length : std::nullopt;
}

/// `event` has the host's time. A device that reaches the stamps at both ends of some work as soon
/// as they are queued was waiting for the host all along.
void DeviceRecorder::keep(Event event, Nanos reached) {
  LaneState& lane = lane_states_[event.lane];
  const bool is_prompt = reached - event.time < kPrompt;
  const Nanos before = lane.time;
  event.time = lane.time = std::max({std::min(reached, now()), lane.time, complete_until_});
  const bool in_work = !lane.open.empty() && is_compute(lane.open.back());
  if (std::exchange(lane.was_prompt, is_prompt) && is_prompt && in_work) {
    lane.starved += event.time - before;
  }
  // The mark comes before whatever may end a step.
  const bool is_inner =
      event.kind == EventKind::enter || (event.kind == EventKind::exit && lane.open.size() > 1);
  if (const Nanos micros = std::min<Nanos>(lane.starved / kMicrosecond, UINT32_MAX);
      micros > 0 && !is_inner) {
    ready_.push_back(
        {event.time, static_cast<std::uint32_t>(micros), event.lane, EventKind::starved});
    lane.starved = 0;
  }
  if (event.kind == EventKind::enter) lane.open.push_back(Site::at(event.value));
  if (event.kind == EventKind::exit && !lane.open.empty()) lane.open.pop_back();
  ready_.push_back(event);
}

/// Nothing while the stamp is pending. A stamp that is lost gets the earliest time it could have.
std::optional<Nanos> DeviceRecorder::time_of(const Slot& slot) {
  if (slot.shares_stamp) return last_reached_;
  const auto state = slot.queued ? clock_->state(slot.stamp) : DeviceClock::State::failed;
  if (state == DeviceClock::State::pending) return std::nullopt;
  if (state == DeviceClock::State::reached) {
    if (!anchor_time_) return std::nullopt;
    if (const auto elapsed = since_anchor(slot)) return *anchor_time_ + *elapsed;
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
      if (slot.queued && !slot.shares_stamp && anchor_time_ &&
          *time - *anchor_time_ > 2 * kAnchorLife &&
          clock_->state(slot.stamp) == DeviceClock::State::reached) {
        // The side stream may be stuck behind the job's work, and any stamp whose time is known
        // serves.
        std::swap(anchor_, slot.stamp);
        anchor_time_ = time;
      }
      keep(slot.event, last_reached_ = *time);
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
