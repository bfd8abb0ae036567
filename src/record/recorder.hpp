#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "model/run.hpp"

namespace layerwatt {

/// Collects events from any number of threads, through one ring buffer for each thread that has a
/// span open. Recording takes no lock and allocates nothing; an event with no room is counted.
/// In a forked child nothing drains the rings, so nothing recorded there goes anywhere.
class Recorder {
 public:
  static constexpr std::size_t kDefaultCapacity = std::size_t{1} << 17U;

  /// `capacity` is the events per lane, a power of two. Memory is touched only as it is used.
  explicit Recorder(std::size_t capacity = kDefaultCapacity);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// Moves the events stamped before `cutoff` to `out`, merged by time. One thread at a time.
  void drain(Nanos cutoff, std::vector<Event>& out);
  [[nodiscard]] std::uint64_t dropped() const { return dropped_.load(std::memory_order_relaxed); }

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

  void enter(Site site) noexcept;
  void exit() noexcept;
  void mark(EventKind kind, std::uint32_t value = 0) noexcept;

 private:
  bool reserve(std::size_t events) noexcept;
  void push(EventKind kind, std::uint32_t value) noexcept;
  void release_if_unused() noexcept;

  Recorder* recorder_;
  std::size_t lane_ = kMaxLanes;
  std::size_t depth_ = 0;
  std::size_t skipped_ = 0;  ///< Open spans that were dropped, whose exits must be too.
};

}  // namespace layerwatt
