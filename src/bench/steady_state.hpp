// Measures the steady-state cost of a call that is repeated in a loop. It needs no fit: once the
// sensor has settled, all the energy between two of its updates belongs to the loop.
#pragma once

#include <optional>
#include <vector>

#include "energy/sensor_choice.hpp"
#include "energy/ticks.hpp"

namespace layerwatt {

/// A loop of identical calls, timed in rounds. `marks` has the start time, and then the end of each
/// round.
struct TimedLoop {
  std::vector<Nanos> marks;
  std::uint64_t calls_per_round = 1;
};

struct SteadyCost {
  double calls = 0;  ///< That the figures rest on.
  double seconds = 0;
  std::optional<double> joules;
  double margin = 0;  ///< Half the 95% interval of `joules`.
  bool settled = false;
};

/// Holds the sensors' updates in a run so far, and estimates the cost of loops from them.
class SteadyStateMeter {
 public:
  explicit SteadyStateMeter(const Run& run);

  /// The cost of one call of the loop. Throws Error if the loop has no round.
  [[nodiscard]] SteadyCost measure(const TimedLoop& loop) const;
  /// How long the next loop should run, or 0 if the last one settled or the time is used up.
  /// `limit` caps all the loops together, and by default follows from the sensor's period.
  [[nodiscard]] double next_seconds(const std::vector<TimedLoop>& so_far,
                                    std::optional<double> limit) const;
  /// Joules with their interval. For an estimate, it includes the range of the power model.
  [[nodiscard]] Energy energy(double joules, double margin) const;

  /// Whether a sensor covers a device. If none does, the host's energy alone would mislead.
  [[nodiscard]] bool covers_accelerator() const;
  [[nodiscard]] const SensorChoice& choice() const { return choice_; }
  [[nodiscard]] const Diagnostics& warnings() const { return warnings_; }

 private:
  struct Updates {
    Nanos settling = 0;  ///< For so long it may still show what ran before.
    Nanos bin = 0;
    std::vector<Tick> ticks;
  };

  SensorChoice choice_;
  Diagnostics warnings_;
  std::vector<Updates> sensors_;
};

}  // namespace layerwatt
