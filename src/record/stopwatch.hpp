// Estimates how much of the job's time layerwatt's own code takes.
#pragma once

#include <algorithm>
#include <atomic>

#include "base/time.hpp"

namespace layerwatt {

/// The time that the job's threads have spent under a Stopwatch.
struct OwnTimeEstimate {
  OwnTimeEstimate() {
    for (int trial = 0; trial < 32; ++trial) {
      const Nanos start = now();
      clock_cost = std::min(clock_cost, now() - start);
    }
  }

  std::atomic<Nanos> total = 0;
  Nanos clock_cost = kSecond;
};

/// Charges the profiler with a stretch of its own code on a thread of the job. Timing each stretch
/// would double its cost, so one in many stands for the rest. They must not nest.
class Stopwatch {
 public:
  static constexpr int kFirstCountdown = 63;

  explicit Stopwatch(OwnTimeEstimate& estimate) noexcept : Stopwatch{estimate, thread_countdown} {}
  /// With a counter of the caller's, which is quicker to reach than the thread's.
  Stopwatch(OwnTimeEstimate& estimate, int& countdown) noexcept {
    if (--countdown > 0) return;
    countdown = kOneIn;
    estimate_ = &estimate;
    start_ = now();
  }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

  ~Stopwatch() {
    if (estimate_ == nullptr) return;
    const Nanos taken = std::clamp<Nanos>(now() - start_ - estimate_->clock_cost, 0, kLongest);
    estimate_->total.fetch_add(kOneIn * taken, std::memory_order_relaxed);
  }

 private:
  static constexpr int kOneIn = 127;  // A prime, so that it keeps step with few models.
  static constexpr Nanos kLongest = 50 * kMicrosecond;  // Past this, the thread was waiting.
  static constinit inline thread_local int thread_countdown = kFirstCountdown;

  OwnTimeEstimate* estimate_ = nullptr;
  Nanos start_ = 0;
};

}  // namespace layerwatt
