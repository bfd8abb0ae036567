// Turns a power sensor's readings into increments of energy. A reading describes the time before
// it, so a new value applies to the last update period, and the old value to any time before that.
#include <algorithm>
#include <utility>

#include "energy/increments.hpp"
#include "energy/ticks.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kChangesKept = 15;

constexpr Nanos kLongestHold = 450 * kMillisecond;
constexpr std::string_view kNoReadings = "gave no readings";

}  // namespace

/// The longest time without a reading that is no gap. It scales with the polling interval, since a
/// log may have been polled seldom.
Nanos IncrementDecoder::longest_silence() const {
  return poll_spacing_ == 0 ? 60 * kSecond : std::max(kSecond, 4 * poll_spacing_);
}

void IncrementDecoder::hold_power(Nanos until) {
  if (until <= last_change_) return;
  const double watts = static_cast<double>(value_.value_or(0)) * meter_.joules_per_unit;
  ready_.push_back({{until, until}, watts * to_seconds(until - last_change_)});
  last_change_ = until;
}

void IncrementDecoder::take_power(const Reading& reading) {
  if (!reading.value) return;
  const Nanos time = value_ ? std::max(reading.time, last_seen_) : reading.time;
  if (!value_ || time - last_seen_ > longest_silence()) {
    if (value_) hold_power(last_seen_);
    last_change_ = std::max(last_change_, info_->range.begin);
    if (time - last_change_ > kLongestHold || (value_ && time > last_change_)) {
      note_gap(time, kNoReadings, true);
    }
    // A first reading that is only a little late stands for the start of the run too.
    const bool nearly_in_time = !value_ && time - last_change_ <= kLongestHold;
    last_change_ = nearly_in_time ? std::min(time, last_change_) : time;
    ready_.push_back({{last_change_, last_change_}, std::nullopt});
    value_ = reading.value;
    last_seen_ = last_update_ = time;
    return;
  }
  poll_spacing_ = std::max(time - last_seen_, poll_spacing_ - (poll_spacing_ / 8));
  const TimeRange bracket{std::clamp(reading.since, last_seen_, time), time};
  last_seen_ = time;
  // An unchanged value normally means that the sensor has not updated. But a reading with `since ==
  // time` is a separate sample, even if its value repeats.
  if (reading.value == value_ && reading.since < reading.time) {
    if (time - last_change_ > 2 * kLongestHold) hold_power(time - kLongestHold);
    return;
  }

  const Nanos moment = std::max(last_change_, bracket.begin + (bracket.length() / 2));
  change_seconds_.push_back(to_seconds(moment - std::exchange(last_update_, moment)));
  if (change_seconds_.size() > kChangesKept) change_seconds_.pop_front();
  // Updates that repeat the value are invisible, so take the period from the lower quartile of the
  // intervals.
  std::vector<double> intervals{change_seconds_.begin(), change_seconds_.end()};
  std::ranges::sort(intervals);
  Nanos period = to_nanos(intervals[intervals.size() / 4]);
  if (reading.since < reading.time) {
    period = std::min(period, std::max(bracket.length(), kSlowestPowerPeriod));
  }
  if (2 * (moment - last_change_) > 3 * period) hold_power(moment - period);
  value_ = reading.value;
  const double watts = static_cast<double>(*reading.value) * meter_.joules_per_unit;
  ready_.push_back({bracket, watts * to_seconds(moment - last_change_), watts});
  last_change_ = moment;
}

void IncrementDecoder::finish_power() {
  if (!value_) return;
  const Nanos end = info_->range.end;
  if (end - last_seen_ <= std::max(kLongestHold, poll_spacing_)) {
    // An averaging sensor reports the end of the run late, so extend its last reading past the end.
    hold_power(end);
    hold_power(std::max(end, last_seen_) + (2 * kSecond));
    return;
  }
  hold_power(last_seen_);
  last_change_ = std::max(last_change_, info_->range.begin);
  note_gap(end, kNoReadings, true);
  ready_.push_back({{end, end}, std::nullopt});
}

}  // namespace layerwatt
