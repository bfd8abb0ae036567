#pragma once

#include <algorithm>

#include "record/recorder.hpp"

namespace layerwatt {

/// Charges the profiler with a stretch of its own code on a thread of the job. Timing each stretch
/// would double its cost, so one in many stands for the rest. They must not nest.
class Stopwatch {
 public:
  explicit Stopwatch(Recorder& recorder) noexcept {
    if (--countdown > 0) return;
    countdown = kOneIn;
    recorder_ = &recorder;
    start_ = now();
  }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

  ~Stopwatch() {
    if (recorder_ == nullptr) return;
    const Nanos taken = std::clamp<Nanos>(now() - start_ - recorder_->clock_cost_, 0, kLongest);
    recorder_->own_time_.fetch_add(kOneIn * taken, std::memory_order_relaxed);
  }

 private:
  static constexpr int kOneIn = 127;  // A prime, so that it keeps step with few models.
  static constexpr Nanos kLongest = 50 * kMicrosecond;  // Past this, the thread was waiting.
  static constinit inline thread_local int countdown = kOneIn / 2;

  Recorder* recorder_ = nullptr;
  Nanos start_ = 0;
};

}  // namespace layerwatt
