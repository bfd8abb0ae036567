#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <random>

#include "model/time.hpp"

namespace layerwatt {

/// Learns how often a counter moves, and polls it densely only when an update is due.
class PollSchedule {
 public:
  explicit PollSchedule(Nanos start) : last_change_{start} {}

  void changed(Nanos time);
  [[nodiscard]] std::optional<Nanos> period() const { return period_; }
  [[nodiscard]] Nanos last_change() const { return last_change_; }
  [[nodiscard]] std::size_t changes() const { return changes_; }
  /// How long to wait after a poll at `time`.
  Nanos wait(Nanos time);
  /// Between half and one and a half times `mean`, so that polls never lock on to the updates.
  Nanos jitter(Nanos mean);

 private:
  std::array<Nanos, 15> intervals_{};
  std::size_t changes_ = 0;
  Nanos last_change_;
  std::optional<Nanos> period_;
  std::minstd_rand random_;
};

}  // namespace layerwatt
