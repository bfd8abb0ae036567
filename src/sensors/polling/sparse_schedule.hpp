// When to poll a counter that is slow to read, or that polling may disturb.
#pragma once

#include "sensors/polling/poll_schedule.hpp"

namespace layerwatt {

/// For a sensor that is costly to read: a few polls around each update, and hardly any between.
class SparseSchedule {
 public:
  /// Records how long a poll took.
  void note_poll_cost(Nanos duration);
  /// Records an update, which is known to have happened within the last `bracket` nanoseconds.
  void note_update(Nanos bracket);
  /// How long to wait after a poll at `time`, given the update period that `learnt` has found.
  Nanos wait(PollSchedule& learnt, Nanos time) const;
  /// The wait between polls when an update is due.
  [[nodiscard]] Nanos step() const;
  [[nodiscard]] Nanos cost() const { return cost_; }

 private:
  Nanos cost_ = 0;
  Nanos lead_ = 0;  ///< How long before an update is due the close polls start.
};

}  // namespace layerwatt
