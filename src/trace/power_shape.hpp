// Explains a sensor's readings around a trace by a few levels of power. How well that works shows
// the sensor's window and lag, and whether it is on the trace's card at all.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "trace/power_curve.hpp"

namespace layerwatt::trace {

/// A reading is taken to be the mean over `window`, which ends `lag` before it, of a power with
/// four levels: idle and busy in the trace, and one each before and after. Times are in seconds.
struct PowerShape {
  double window = 0;
  double lag = 0;
  /// How long before the trace the earlier level ends. The job works in between as it does in the
  /// trace, or rests if this is negative.
  double lead = 0;
  double pause = 0;  ///< How long the job rests after the trace, as while that is written.
  /// The idle watts, and what is added to them while busy, before the trace, and after it. They are
  /// all 0 if the readings are too few to fit.
  std::array<double, 4> levels{};
  double misfit = 1;     ///< In proportion to the squared error of the readings.
  double explained = 0;  ///< The share of their variance.

  [[nodiscard]] double busy_watts() const { return levels[1]; }
  /// How far the power falls when the kernels stop: in the trace, or right after it.
  [[nodiscard]] double drop() const;
  [[nodiscard]] double reading_at(double time, const BusyTime& busy) const;
  /// Those of the trace.
  [[nodiscard]] double joules(const BusyTime& busy) const;
};

/// The window that stands for a sensor that does not average over several updates.
double short_window(const PowerCurve& curve);

/// The best shape for each lag and each window that the sensor may have, the best of all first.
std::vector<PowerShape> fit_power_shapes(const PowerCurve& curve, const BusyTime& busy,
                                         std::optional<Nanos> known_window);

}  // namespace layerwatt::trace
