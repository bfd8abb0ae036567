// Joules that can be added up without losing track of their uncertainty.
#pragma once

#include <optional>
#include <vector>

#include "schema/profile.hpp"

namespace layerwatt {

/// The standard deviations in half of a 95% interval.
inline constexpr double kSigmas = 1.96;

/// The energy of one owner, or of several together.
struct EnergySum {
  std::optional<double> joules;  ///< Empty if no sensor saw any of it.
  /// Samples of the fit's error, drawn jointly for all sites. Adding them sample by sample keeps
  /// the correlations, so neighbouring layers' errors can cancel.
  std::vector<float> draws;
  /// For energy that has no fit: the distance from `joules` to each end of its interval. These add
  /// linearly.
  double below = 0;
  double above = 0;
  bool incomplete = false;  ///< A part is unknown, and so is every sum that includes it.

  static EnergySum of(const Energy& energy) {
    return {energy.joules, {}, energy.joules - energy.low, energy.high - energy.joules};
  }
  void add(const EnergySum& other);
  /// So many of its joules, with the same relative error.
  [[nodiscard]] EnergySum part(double part_joules) const;
  [[nodiscard]] double stddev() const;
};

/// All the energy of one process, which bounds the interval of any part of it.
struct EnergyTotal {
  double joules = 0;
  double stddev = 0;
  double range_factor = 1;  ///< An estimate may be this many times too high or too low.

  [[nodiscard]] Energy interval() const;
  [[nodiscard]] std::optional<Energy> interval_of(const EnergySum& part) const;
};

}  // namespace layerwatt
