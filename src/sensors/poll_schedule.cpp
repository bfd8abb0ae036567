#include "sensors/poll_schedule.hpp"

#include <algorithm>

namespace layerwatt {
namespace {

constexpr Nanos kShortestWait = 350 * kMicrosecond;  // Under half of RAPL's period.
constexpr Nanos kLongestWait = 10 * kMillisecond;

}  // namespace

void PollSchedule::changed(Nanos time) {
  // The first change ends an interval that began before the run.
  if (changes_ > 0) {
    intervals_[(changes_ - 1) % intervals_.size()] = time - last_change_;
    auto sorted = intervals_;
    const std::size_t count = std::min(changes_, sorted.size());
    std::sort(sorted.begin(), sorted.begin() + static_cast<std::ptrdiff_t>(count));
    period_ = sorted[(count - 1) / 2];
  }
  ++changes_;
  last_change_ = time;
}

Nanos PollSchedule::wait(Nanos time) {
  const Nanos quiet = time - last_change_;
  Nanos mean = quiet / 200;
  if (period_) {
    const Nanos until_due = (*period_ * 9 / 10) - quiet;
    if (until_due > 0) mean = std::min(until_due * 2 / 3, *period_ / 8);
    if (quiet > 2 * *period_) mean = quiet / 20;
  }
  return jitter(std::clamp(mean, kShortestWait, kLongestWait));
}

Nanos PollSchedule::jitter(Nanos mean) {
  return std::uniform_int_distribution<Nanos>{mean / 2, mean * 3 / 2}(random_);
}

}  // namespace layerwatt
