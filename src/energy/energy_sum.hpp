// Joules that can be added up without losing track of their uncertainty.
#pragma once

#include <optional>
#include <vector>

#include "schema/profile.hpp"

namespace layerwatt {

/// The energy of one owner, or of several together.
struct EnergySum {
  std::optional<double> joules;  ///< Empty if no sensor saw any of it.
  /// The fit's joint draws of the error. Neighbours' errors often cancel, which a sum of draws
  /// keeps.
  std::vector<float> draws;
  /// Where there was no fit: how far the interval reaches each way. These simply add.
  double below = 0;
  double above = 0;
  bool incomplete = false;  ///< A part is unknown, and so is every sum that includes it.

  static EnergySum of(const Energy& energy) {
    return {energy.joules, {}, energy.joules - energy.low, energy.high - energy.joules};
  }
  void add(const EnergySum& other);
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

/// Processes run the same code on like sensors, so their errors are taken to move together.
void accumulate(std::optional<Energy>& sum, const std::optional<Energy>& part);

}  // namespace layerwatt
