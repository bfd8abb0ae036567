#include "record/recorder.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace layerwatt {

Recorder::Recorder(std::size_t capacity)
    : capacity_{capacity},
      events_{static_cast<Event*>(::mmap(nullptr, kMaxLanes * capacity * sizeof(Event),
                                         PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))} {
  if (events_ == MAP_FAILED) throw std::bad_alloc{};
  // The first thread to record then meets no page faults.
  std::fill_n(events_, capacity_, Event{});
}

Recorder::~Recorder() { ::munmap(events_, kMaxLanes * capacity_ * sizeof(Event)); }

void Recorder::drain(Nanos cutoff, std::vector<Event>& out) {
  for (std::size_t index = 0; index < lanes_.size(); ++index) {
    Lane& lane = lanes_[index];
    const std::uint64_t written = lane.written.load(std::memory_order_acquire);
    std::uint64_t read = lane.read.load(std::memory_order_relaxed);
    if (read == written) continue;
    const auto merged = static_cast<std::ptrdiff_t>(out.size());
    for (; read < written && slot(index, read).time < cutoff; ++read) {
      out.push_back(slot(index, read));
    }
    lane.read.store(read, std::memory_order_release);
    if (merged == 0 || out.begin() + merged == out.end()) continue;
    const auto later = std::ranges::upper_bound(out.begin(), out.begin() + merged,
                                                out.begin()[merged].time, {}, &Event::time);
    std::ranges::inplace_merge(later, out.begin() + merged, out.end(), {}, &Event::time);
  }
}

void Track::mark(EventKind kind, std::uint32_t value) noexcept {
  if (!has_room(depth_ + 1)) {
    drop();
    return;
  }
  push(kind, value);
  release_if_unused();
}

void Track::drop() noexcept {
  recorder_->dropped_.fetch_add(1, std::memory_order_relaxed);
  release_if_unused();
}

bool Track::reserve(std::size_t events) noexcept {
  for (std::size_t index = 0; lane_ == kMaxLanes; ++index) {
    if (index == kMaxLanes) return false;
    std::atomic<bool>& taken = recorder_->lanes_[index].taken;
    if (!taken.load(std::memory_order_relaxed) &&
        !taken.exchange(true, std::memory_order_acquire)) {
      lane_ = index;
    }
  }
  const Recorder::Lane& lane = recorder_->lanes_[lane_];
  written_ = lane.written.load(std::memory_order_relaxed);
  limit_ = lane.read.load(std::memory_order_acquire) + recorder_->capacity_;
  return written_ + events <= limit_;
}

void Track::release_if_unused() noexcept {
  if (depth_ > 0 || lane_ == kMaxLanes) return;
  recorder_->lanes_[lane_].taken.store(false, std::memory_order_release);
  lane_ = kMaxLanes;
  limit_ = 0;
}

}  // namespace layerwatt
