#include "timeline/slice.hpp"

namespace layerwatt {
namespace {

/// The last of `count` batches that `is_early`, or else the first.
template <typename Predicate>
std::size_t last_early(std::size_t count, const Predicate& is_early) {
  std::size_t low = 0;
  while (count - low > 1) {
    const std::size_t middle = low + ((count - low) / 2);
    (is_early(middle) ? low : count) = middle;
  }
  return low;
}

}  // namespace

Slice::Slice(const Run& run, Nanos from)
    : run_{&run},
      info_{run.info()},
      first_events_{
          last_early(run.event_batches(),
                     [&](std::size_t batch) { return run.events(batch).range.begin <= from; })},
      first_device_events_(info_.devices.size()) {
  if (first_events_ == 0) return;
  info_.range.begin = run.events(first_events_).range.begin;
  for (std::size_t device = 0; device < info_.devices.size(); ++device) {
    first_device_events_[device] = last_early(run.device_batches(device), [&](std::size_t batch) {
      return run.device_events(device, batch).range.begin <= info_.range.begin;
    });
  }
  first_readings_ = last_early(run.reading_batches(), [&](std::size_t batch) {
    const auto readings = run.readings(batch);
    return readings.empty() || readings.front().time <= info_.range.begin;
  });
}

std::vector<Reading> Slice::readings(std::size_t batch) const {
  auto readings = run_->readings(first_readings_ + batch);
  if (first_events_ > 0) {
    std::erase_if(readings,
                  [&](const Reading& reading) { return reading.time < info_.range.begin; });
  }
  return readings;
}

}  // namespace layerwatt
