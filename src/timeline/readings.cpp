#include "timeline/readings.hpp"

#include <algorithm>

namespace layerwatt {

std::optional<std::uint32_t> cpu_time_counter_of(const RunInfo& info) {
  const auto found =
      std::ranges::find(info.counters, Quantity::cpu_nanoseconds, &CounterInfo::quantity);
  if (found == info.counters.end()) return std::nullopt;
  return static_cast<std::uint32_t>(found - info.counters.begin());
}

std::optional<Reading> ReadingStream::next() {
  while (true) {
    while (position_ < readings_.size()) {
      const Reading& reading = readings_[position_++];
      if (reading.counter == counter_) return reading;
    }
    if (batch_ == run_->reading_batches()) return std::nullopt;
    readings_ = run_->readings(batch_++);
    position_ = 0;
  }
}

}  // namespace layerwatt
