// The cost of a call that is repeated until the sensor sees nothing else. It needs no fit: between
// two updates of a counter, all of the energy is the call's.
#pragma once

#include <optional>
#include <vector>

#include "energy/sensor_choice.hpp"
#include "energy/ticks.hpp"

namespace layerwatt {

/// Rounds of equal calls, back to back. `marks` has the start, and then the end of each round.
struct Stretch {
  std::vector<Nanos> marks;
  std::uint64_t calls_per_round = 1;
};

struct Steady {
  double calls = 0;  ///< That the figures rest on.
  double seconds = 0;
  std::optional<double> joules;
  double margin = 0;  ///< Half the 95% interval of `joules`.
  bool settled = false;
};

/// The sensors' updates in a run so far.
class Gauge {
 public:
  explicit Gauge(const Run& run);

  /// Throws Error for a stretch without a round.
  [[nodiscard]] Steady judge(const Stretch& stretch) const;
  /// How long to make a call's next stretch, or 0 if it needs or may have no more. By default the
  /// limit on all its stretches follows from the sensor's pace.
  [[nodiscard]] double next_seconds(const std::vector<Stretch>& so_far,
                                    std::optional<double> limit) const;
  /// With the range of the power model, for an estimate.
  [[nodiscard]] Energy energy(double joules, double margin) const;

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
