// The buffers to which the job's threads write the edges of spans, with no lock or allocation.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "record/stopwatch.hpp"
#include "schema/run.hpp"

namespace layerwatt {

/// Collects events from any number of threads, through one ring buffer for each thread that has a
/// span open. Recording takes no lock and allocates nothing; an event with no room is counted.
/// In a forked child nothing drains the rings, so nothing recorded there goes anywhere.
class Recorder {
 public:
  static constexpr std::size_t kDefaultCapacity = std::size_t{1} << 17U;

  /// `capacity` is the events per lane, a power of two. Lanes take memory only once used.
  explicit Recorder(std::size_t capacity = kDefaultCapacity);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Moves the events stamped before `cutoff` to `out`, merged by time. One thread at a time.
  void drain(Nanos cutoff, std::vector<Event>& out);
  [[nodiscard]] std::uint64_t dropped() const { return dropped_.load(std::memory_order_relaxed); }
  [[nodiscard]] const std::shared_ptr<OwnTimeEstimate>& own_time_estimate() const {
    return own_time_;
  }

 private:
  friend class Track;

  struct alignas(64) Lane {
    std::atomic<bool> taken{false};
    std::atomic<std::uint64_t> written{0};
    alignas(64) std::atomic<std::uint64_t> read{0};
  };

  Event& slot(std::size_t lane, std::uint64_t position) {
    return events_[(lane * capacity_) + (position & (capacity_ - 1))];
  }

  std::array<Lane, kMaxLanes> lanes_;
  std::size_t capacity_;
  Event* events_;
  std::atomic<std::uint64_t> dropped_{0};
  std::shared_ptr<OwnTimeEstimate> own_time_ = std::make_shared<OwnTimeEstimate>();
};

/// One thread's way into a recorder. Every `enter` takes one `exit`.
class Track {
 public:
  explicit Track(Recorder& recorder) noexcept : recorder_{&recorder} {}
  Track(const Track&) = delete;
  Track& operator=(const Track&) = delete;
  ~Track() {
    while (depth_ > 0) exit();
  }

  void enter(Site site) noexcept {
    // Room is kept for the exit of every open span, so that a full ring never unbalances a lane.
    if (skipped_ == 0 && depth_ < kMaxDepth && has_room(depth_ + 2)) {
      ++depth_;
      push(EventKind::enter, site.index());
    } else {
      ++skipped_;
      drop();
    }
  }

  void exit() noexcept {
    if (skipped_ > 0) {
      --skipped_;
    } else if (depth_ > 0) {
      push(EventKind::exit, 0);
      if (--depth_ == 0) release_if_unused();
    }
  }

  void mark(EventKind kind, std::uint32_t value = 0) noexcept;
  /// The time of the latest event, which spares another reading of the clock.
  [[nodiscard]] Nanos latest() const noexcept { return latest_; }

 private:
  bool has_room(std::size_t events) noexcept {
    return written_ + events <= limit_ || reserve(events);
  }
  bool reserve(std::size_t events) noexcept;
  void drop() noexcept;
  void release_if_unused() noexcept;

  void push(EventKind kind, std::uint32_t value) noexcept {
    latest_ = now();
    recorder_->slot(lane_, written_) = {latest_, value, static_cast<std::uint16_t>(lane_), kind};
    recorder_->lanes_[lane_].written.store(++written_, std::memory_order_release);
  }

  Recorder* recorder_;
  std::size_t lane_ = kMaxLanes;
  Nanos latest_ = 0;
  std::uint64_t written_ = 0;
  std::uint64_t limit_ = 0;  ///< How far the lane is known to have room; 0 without a lane.
  std::size_t depth_ = 0;
  std::size_t skipped_ = 0;  ///< Open spans that were dropped, whose exits must be too.
};

}  // namespace layerwatt
