#include "sensors/sampler.hpp"

#include <algorithm>
#include <utility>

#include "model/background.hpp"

namespace layerwatt {
namespace {

constexpr Nanos kCpuTimePoll = 8 * kMillisecond;
constexpr Nanos kHeartbeat = 250 * kMillisecond;  // Tells a still counter from a lost reading.
constexpr Nanos kLagAllowance = 5 * kMillisecond;
constexpr Nanos kSlowestPeriod = 130 * kMillisecond;
constexpr Nanos kLongestSettle = 400 * kMillisecond;

}  // namespace

std::optional<Reading> Sampler::Channel::poll(bool keep) {
  const Nanos began = now();
  Reading reading{.since = last_poll == 0 ? began : last_poll, .value = counter->read()};
  reading.time = now();
  if (reading.value && value && reading.value != value) {
    schedule.changed(reading.time);
    changed_after = reading.since;
    keep = true;
  }
  keep = keep || !counts_energy() || failing == reading.value.has_value() ||
         reading.time - last_kept > kHeartbeat;
  failing = !reading.value;
  if (reading.value) value = reading.value;
  last_poll = began;
  due = reading.time +
        (counts_energy() ? schedule.wait(reading.time) : schedule.jitter(kCpuTimePoll));
  if (!keep) return std::nullopt;
  last_kept = reading.time;
  return reading;
}

bool Sampler::Channel::has_shown(Nanos time) const {
  if (!counts_energy() || last_poll - time > kLongestSettle) return true;
  // Three changes give the analysis a period, by which it cuts the increments at the run's ends.
  if (changed_after >= time + kLagAllowance && schedule.changes() >= 3) return true;
  const Nanos patience = std::max(kSlowestPeriod, 2 * schedule.period().value_or(0));
  return last_poll - schedule.last_change() > patience;
}

Sampler::Sampler(std::vector<std::unique_ptr<Counter>> counters) {
  for (auto& counter : counters) channels_.push_back({std::move(counter), PollSchedule{now()}});
  thread_ = start_background("lw-sampler", [this] { run(); });
  request(false);
}

Sampler::~Sampler() {
  {
    const std::scoped_lock lock{mutex_};
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Sampler::settle() { request(true); }

void Sampler::request(bool wait_for_updates) {
  std::unique_lock lock{mutex_};
  const Nanos time = requested_ = now();
  wait_for_updates_ = wait_for_updates;
  wake_.notify_one();
  // The limit is for a driver that never returns from a read.
  done_.wait_for(lock, std::chrono::nanoseconds{5 * kLongestSettle},
                 [&] { return settled_ >= time; });
}

std::vector<Reading> Sampler::take() {
  const std::scoped_lock lock{mutex_};
  return std::exchange(readings_, {});
}

std::vector<std::string> Sampler::take_warnings() {
  const std::scoped_lock lock{mutex_};
  return std::exchange(warnings_, {});
}

void Sampler::run() {
  Nanos seen = 0;
  std::vector<Reading> fresh;
  std::unique_lock lock{mutex_};
  while (!stopping_) {
    const bool asked = std::exchange(seen, requested_) != requested_;
    lock.unlock();
    Nanos due = now() + kHeartbeat;
    for (std::uint32_t index = 0; index < channels_.size(); ++index) {
      Channel& channel = channels_[index];
      // Counters that are nearly due share this wake-up.
      if (asked || channel.due <= now() + (150 * kMicrosecond)) {
        if (auto reading = channel.poll(asked)) {
          reading->counter = index;
          fresh.push_back(*reading);
        }
      }
      due = std::min(due, channel.due);
    }
    lock.lock();
    readings_.insert(readings_.end(), fresh.begin(), fresh.end());
    fresh.clear();
    const auto has_shown = [&](const Channel& channel) { return channel.has_shown(seen); };
    if (settled_ < seen && (!wait_for_updates_ || std::ranges::all_of(channels_, has_shown))) {
      settled_ = seen;
      done_.notify_all();
    }
    wake_.wait_for(lock, std::chrono::nanoseconds{due - now()},
                   [&] { return stopping_ || requested_ != seen; });
  }
}

}  // namespace layerwatt
