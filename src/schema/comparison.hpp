// The result of comparing two profiles.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "schema/profile.hpp"

namespace layerwatt {

/// One figure before and after. A side is empty if its profile lacks the figure.
struct Change {
  std::optional<double> before;
  std::optional<double> after;
  std::optional<double> difference;
  std::optional<double> relative;  ///< The difference over `before`.
  std::optional<double> noise;     ///< Half the 95% interval of the difference.
  std::optional<bool> beyond_noise;
};

struct CostChange {
  std::string name;
  Change seconds;
  Change joules;
};

/// Figures are those of one step, or of the whole runs if either has no steps.
struct Comparison {
  bool per_step = false;
  std::uint64_t steps_before = 0;
  std::uint64_t steps_after = 0;
  Source source = Source::none;  ///< Of both sides' joules; none if they are not compared.
  CostChange total;
  std::vector<CostChange> breakdown;
  std::vector<CostChange> layers;  ///< Largest difference in time first.
  Diagnostics warnings;
};

}  // namespace layerwatt
