#include "sensors/polling/channel.hpp"

#include <algorithm>

namespace layerwatt {
namespace {

constexpr Nanos kCpuTimePoll = 8 * kMillisecond;
// Poll a busy process less often: it has no idle time to find, and each wake-up may delay one of
// its threads.
constexpr Nanos kBusyCpuTimePoll = 32 * kMillisecond;
constexpr Nanos kProcessTreePoll = 50 * kMillisecond;
constexpr Nanos kLagAllowance = 5 * kMillisecond;
constexpr Nanos kLongestPeriod = 130 * kMillisecond;

}  // namespace

Channel::Channel(std::unique_ptr<Counter> counter, std::uint32_t index)
    : counter_{std::move(counter)}, index_{index}, schedule_{now()} {}

Channel::Poll Channel::poll(bool keep) {
  const Nanos began = now();
  Reading reading{
      .since = last_poll_ == 0 ? began : last_poll_, .value = counter_->read(), .counter = index_};
  reading.time = now();
  if (keep) schedule_.poll_densely(reading.time);
  sparse_.note_poll_cost(reading.time - began);
  if (reading.value && value_ && reading.value != value_) {
    schedule_.changed(reading.time);
    sparse_.note_update(reading.time - reading.since);
    changed_after_ = reading.since;
    keep = true;
  }
  keep = keep || !is_sensor() || failing_ == reading.value.has_value() ||
         reading.time - last_kept_ > kHeartbeat;
  failing_ = !reading.value;
  if (!is_sensor() && reading.value && value_) {
    const auto used = static_cast<Nanos>(*reading.value - *value_);
    busy_polls_ = 10 * used >= 8 * (began - last_poll_) ? std::min(busy_polls_ + 1, 3) : 0;
  }
  if (reading.value) value_ = reading.value;
  last_poll_ = began;
  due_ = reading.time + wait(reading.time);
  if (keep) last_kept_ = reading.time;
  return {reading, keep};
}

Nanos Channel::wait(Nanos time) {
  if (counter_->cost() == ReadCost::slight) {
    return is_sensor() ? schedule_.wait(time)
                       : schedule_.jitter(busy_polls_ >= 3 ? kBusyCpuTimePoll : kCpuTimePoll);
  }
  if (!is_sensor()) return schedule_.jitter(std::max(kProcessTreePoll, 100 * sparse_.cost()));
  // A reading averaged over a second or more needs no precise update time, so poll it seldom.
  const Nanos window = counter_->info().window.value_or(0);
  if (window >= kSecond) return schedule_.jitter(std::max(window / 20, sparse_.step()));
  return sparse_.wait(schedule_, time);
}

void Channel::poll_soon() {
  if (!retired()) due_ = std::min(due_, now() + sparse_.step());
}

Reading Channel::retire() {
  due_ = INT64_MAX;
  return {.since = last_poll_, .time = now(), .counter = index_};
}

bool Channel::has_shown(Nanos time) const {
  if (!is_sensor() || retired() || last_poll_ - time > kLongestSettle) return true;
  // Wait for three changes. The analysis needs them to find the period, with which it splits the
  // increments that straddle the run's start and end.
  if (changed_after_ >= time + kLagAllowance && schedule_.changes() >= 3) return true;
  const Nanos patience = std::max(kLongestPeriod, 2 * schedule_.period().value_or(0));
  return last_poll_ - schedule_.last_change() > patience;
}

}  // namespace layerwatt
