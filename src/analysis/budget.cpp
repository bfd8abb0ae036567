#include "analysis/budget.hpp"

#include <algorithm>
#include <utility>

#include "analysis/loss_curve.hpp"
#include "model/error.hpp"

namespace layerwatt {

void Budget::take(const RunInfo& info, std::span<const Reading> readings) {
  const std::scoped_lock lock{mutex_};
  if (channels_.empty()) {
    info_ = info;
    info_.range.end = INT64_MAX;
    for (std::uint32_t counter = 0; counter < info.counters.size(); ++counter) {
      const Meter meter = meter_for(info, counter, info.watts_per_core);
      channels_.push_back({Incrementer{info_, meter}, Feed{.meter = meter}});
    }
  }
  info_.devices = info.devices;
  info_.devices_known = info.devices_known;
  for (const Reading& reading : readings) {
    auto& [incrementer, feed] = channels_[reading.counter];
    incrementer.take(reading);
    feed.last_value = incrementer.last_value();
    while (const auto increment = incrementer.pop()) {
      feed.updates += increment->joules ? 1 : 0;
      feed.joules += increment->joules.value_or(0);
    }
  }
}

std::pair<std::optional<double>, Source> Budget::total() const {
  std::optional<double> measured;
  std::optional<double> estimated;
  std::map<std::string, double> by_device;
  for (auto channel = channels_.begin(); channel != channels_.end(); ++channel) {
    const Feed& feed = channel->feed;
    const auto mirrors = [&](const Channel& other) { return is_mirror(info_, other.feed, feed); };
    const CounterInfo& counter = info_.counters[feed.meter.counter];
    if (counter.quantity == Quantity::cpu_nanoseconds) {
      estimated = feed.joules;
    } else if (feed.updates > 0 && is_jobs(info_, counter) &&
               std::none_of(channels_.begin(), channel, mirrors)) {
      // Of a device's sensors the highest counts, since their known fault is to lose energy.
      double alone = 0;
      double& counted = counter.device.empty() ? alone : by_device[counter.device];
      measured = measured.value_or(0) + std::max(0.0, feed.joules - counted);
      counted = std::max(counted, feed.joules);
    }
  }
  if (measured) return {measured, Source::measured};
  return {estimated, estimated ? Source::estimated : Source::none};
}

std::pair<std::optional<double>, Source> Budget::spent() {
  const std::scoped_lock lock{mutex_};
  auto sum = total();
  if (sum.first) *sum.first -= origin_;
  return sum;
}

void Budget::add_loss(const Loss& loss) {
  const std::scoped_lock lock{mutex_};
  if (loss.kind == LossKind::given && !std::exchange(has_given_losses_, true)) {
    open_ = {};
    last_.reset();
  }
  if (loss.kind != (has_given_losses_ ? LossKind::given : LossKind::training)) return;
  ++open_.steps;
  open_.mean_loss += loss.value;
}

void Budget::reset() {
  const std::scoped_lock lock{mutex_};
  origin_ = block_origin_ = joules().value_or(0);
  open_ = {};
  last_.reset();
}

bool Budget::exceeded(const Limits& limits) {
  const bool sensible = (limits.joules || limits.joules_per_loss) &&
                        limits.joules.value_or(1) > 0 && limits.joules_per_loss.value_or(1) > 0 &&
                        limits.window > 0;
  if (!sensible) {
    throw Error{"Give max_joules, max_joules_per_loss or both, and a window, all above 0."};
  }
  const std::scoped_lock lock{mutex_};
  const auto sum = joules();
  if (!sum) return false;
  if (limits.joules && *sum - origin_ >= *limits.joules) return true;
  if (!limits.joules_per_loss) return false;

  // A block stays open until the counter has moved, so that no progress ever looks free.
  if (open_.steps >= limits.window && *sum > block_origin_) {
    open_.mean_loss /= static_cast<double>(open_.steps);
    open_.joules = *sum - std::exchange(block_origin_, *sum);
    if (last_) judge_progress(open_, *last_);
    last_ = std::exchange(open_, {});
  }
  if (!last_ || !last_->progress) return false;
  return !last_->joules_per_loss || *last_->joules_per_loss > *limits.joules_per_loss;
}

}  // namespace layerwatt
