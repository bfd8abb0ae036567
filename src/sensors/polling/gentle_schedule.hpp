// When to poll a counter that polling may disturb.
#pragma once

#include "sensors/polling/poll_schedule.hpp"

namespace layerwatt {

/// For a sensor that is costly to read: a few polls around each update, and hardly any between.
class GentleSchedule {
 public:
  /// A poll took this long.
  void took(Nanos duration);
  /// An update was found that came within this long a bracket.
  void caught(Nanos bracket);
  /// How long to wait after a poll at `time`, given what `learnt` knows of the updates.
  Nanos wait(PollSchedule& learnt, Nanos time) const;
  /// The wait between polls when an update is due.
  [[nodiscard]] Nanos step() const;
  [[nodiscard]] Nanos cost() const { return cost_; }

 private:
  Nanos cost_ = 0;
  Nanos lead_ = 0;  ///< How long before an update is due the close polls start.
};

}  // namespace layerwatt
