#include "sensors/polling/disturbance.hpp"

namespace layerwatt {
namespace {

constexpr double kSuspectShare = 0.88;
constexpr double kDisturbedShare = 0.35;
constexpr Nanos kRound = 500 * kMillisecond;
constexpr int kRounds = 2;
constexpr Nanos kBetweenTests = 60 * kSecond;

}  // namespace

void DisturbanceCheck::integrate(Nanos time) {
  expected_ += static_cast<double>(microwatts_.value_or(0)) * to_seconds(time - integrated_until_);
  integrated_until_ = time;
}

void DisturbanceCheck::saw_power(const Reading& reading) {
  integrate(reading.time);
  if (reading.value) microwatts_ = reading.value;
}

void DisturbanceCheck::saw_energy(const Reading& reading) {
  if (!reading.value || !microwatts_ || verdict_) return;
  integrate(reading.time);
  if (start_ && reading.value >= start_->value && expected_ > 0) {
    if (reading.time - start_->time < window_ + (is_testing() ? kRound : 2 * kRound)) return;
    const double share = static_cast<double>(*reading.value - *start_->value) / expected_;
    if (!is_testing()) {
      if (share >= kSuspectShare || reading.time < next_test_) return;
      rounds_left_ = kRounds;
    } else if (share >= kDisturbedShare) {
      rounds_left_ = 0;
      next_test_ = reading.time + kBetweenTests;
    } else if (--rounds_left_ == 0) {
      verdict_ = share;
    }
  }
  start_ = reading;
  expected_ = 0;
}

}  // namespace layerwatt
