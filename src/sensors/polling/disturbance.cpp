#include "sensors/polling/disturbance.hpp"

namespace layerwatt {
namespace {

constexpr double kSuspectShare = 0.88;
constexpr double kDisturbedShare = 0.35;
constexpr Nanos kRound = 500 * kMillisecond;
constexpr int kRounds = 2;
constexpr Nanos kBetweenTrials = 60 * kSecond;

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
    if (reading.time - start_->time < window_ + (on_trial() ? kRound : 2 * kRound)) return;
    const double share = static_cast<double>(*reading.value - *start_->value) / expected_;
    if (!on_trial()) {
      if (share >= kSuspectShare || reading.time < next_trial_) return;
      rounds_left_ = kRounds;
    } else if (share >= kDisturbedShare) {
      rounds_left_ = 0;
      next_trial_ = reading.time + kBetweenTrials;
    } else if (--rounds_left_ == 0) {
      verdict_ = share;
    }
  }
  start_ = reading;
  expected_ = 0;
}

}  // namespace layerwatt
