// The joules of single segments, by one sensor's power model.
#pragma once

#include <algorithm>
#include <optional>

#include "energy/allocation.hpp"

namespace layerwatt {

/// Segments must come in the order of time.
class SegmentEnergy {
 public:
  SegmentEnergy(const Run& run, const PowerModel& model) : model_{&model}, windows_{run, model} {}

  std::optional<double> joules(const Segment& segment) {
    // Lanes that run at once give segments with the same range, one after the other.
    if (segment.range.begin != last_.begin || segment.range.end != last_.end) {
      last_ = segment.range;
      gained_seconds_ = integrate_gain(segment.range);
    }
    if (!gained_seconds_) return std::nullopt;
    return *gained_seconds_ * segment.weight * model_->watts[segment.key];
  }

 private:
  std::optional<double> integrate_gain(TimeRange range) {
    std::optional<double> sum = 0;
    while (range.length() > 0) {
      while (window_.range.end <= range.begin) {
        if (!windows_.next(window_)) return std::nullopt;
      }
      const Nanos end = std::min(range.end, window_.range.end);
      sum = sum && window_.gain
                ? std::optional{*sum + (*window_.gain * to_seconds(end - range.begin))}
                : std::nullopt;
      range.begin = end;
    }
    return sum;
  }

  const PowerModel* model_;
  WindowStream windows_;
  Window window_;
  TimeRange last_;
  std::optional<double> gained_seconds_;
};

}  // namespace layerwatt
