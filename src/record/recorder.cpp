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

void Track::enter(Site site) noexcept {
  // Room is kept for the exit of every open span, so that a full ring never unbalances a lane.
  if (skipped_ > 0 || depth_ == kMaxDepth || !reserve(depth_ + 2)) {
    ++skipped_;
    recorder_->dropped_.fetch_add(1, std::memory_order_relaxed);
  } else {
    ++depth_;
    push(EventKind::enter, site.index());
  }
  release_if_unused();
}

void Track::exit() noexcept {
  if (skipped_ > 0) {
    --skipped_;
  } else if (depth_ > 0) {
    --depth_;
    push(EventKind::exit, 0);
    release_if_unused();
  }
}

void Track::mark(EventKind kind, std::uint32_t value) noexcept {
  if (reserve(depth_ + 1)) {
    push(kind, value);
  } else {
    recorder_->dropped_.fetch_add(1, std::memory_order_relaxed);
  }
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
  const std::uint64_t used =
      lane.written.load(std::memory_order_relaxed) - lane.read.load(std::memory_order_acquire);
  return used + events <= recorder_->capacity_;
}

void Track::push(EventKind kind, std::uint32_t value) noexcept {
  std::atomic<std::uint64_t>& written = recorder_->lanes_[lane_].written;
  const std::uint64_t position = written.load(std::memory_order_relaxed);
  recorder_->slot(lane_, position) = {now(), value, static_cast<std::uint16_t>(lane_), kind};
  written.store(position + 1, std::memory_order_release);
}

void Track::release_if_unused() noexcept {
  if (depth_ > 0 || lane_ == kMaxLanes) return;
  recorder_->lanes_[lane_].taken.store(false, std::memory_order_release);
  lane_ = kMaxLanes;
}

}  // namespace layerwatt
