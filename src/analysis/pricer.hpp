#pragma once

#include <algorithm>
#include <optional>

#include "analysis/allocation.hpp"

namespace layerwatt {

/// Prices segments, which must come in order of time, by one counter.
class Pricer {
 public:
  Pricer(const Run& run, const Tariff& tariff) : tariff_{&tariff}, windows_{run, tariff} {}

  std::optional<double> joules(const Segment& segment) {
    // Lanes that run at once give segments with the same range, one after the other.
    if (segment.range.begin != priced_.begin || segment.range.end != priced_.end) {
      priced_ = segment.range;
      gained_seconds_ = integrate_gain(segment.range);
    }
    if (!gained_seconds_) return std::nullopt;
    return *gained_seconds_ * segment.weight * tariff_->watts[segment.site.index()];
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

  const Tariff* tariff_;
  WindowStream windows_;
  Window window_;
  TimeRange priced_;
  std::optional<double> gained_seconds_;
};

}  // namespace layerwatt
