#include "sensors/polling/sparse_schedule.hpp"

#include <algorithm>

namespace layerwatt {
namespace {

constexpr Nanos kShortestStep = 2 * kMillisecond;
constexpr Nanos kStillWait = 20 * kMillisecond;     // For a reading that has stopped moving.
constexpr Nanos kLongestSleep = 50 * kMillisecond;  // Reveals an overestimated period.

}  // namespace

void SparseSchedule::note_poll_cost(Nanos duration) {
  // It rises slowly, since one long poll more likely means that the thread was descheduled.
  cost_ = std::min(duration, (cost_ * 5 / 4) + (100 * kMicrosecond));
}

Nanos SparseSchedule::step() const { return std::max(kShortestStep, 2 * cost_); }

void SparseSchedule::note_update(Nanos bracket) {
  const Nanos least = (2 * step()) + cost_;
  const bool missed = bracket > 2 * (step() + cost_);
  lead_ = std::max(least, missed ? std::min(3 * lead_, 2 * kLongestSleep) : lead_ * 3 / 4);
}

Nanos SparseSchedule::wait(PollSchedule& learnt, Nanos time) const {
  const Nanos quiet = time - learnt.last_change();
  const auto period = learnt.period();
  if (!period) return learnt.jitter(std::max(step(), std::min(quiet / 40, kStillWait)));
  // If the sensor changes at almost every poll, there is no point in timing polls to its updates.
  if (*period < 3 * step()) {
    return learnt.jitter(std::max({step(), 4 * cost_, std::min(quiet / 4, kStillWait)}));
  }
  const Nanos until_close = *period - lead_ - quiet;
  if (until_close > step()) return std::min(until_close, kLongestSleep);
  return learnt.jitter(std::max(step(), std::min((quiet - *period) / 4, kStillWait)));
}

}  // namespace layerwatt
