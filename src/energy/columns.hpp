// Chooses the unknowns of the regression.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "timeline/activity.hpp"

namespace layerwatt {

/// One unknown power. Columns with equal `type` or `layer` are expected to be alike.
struct Column {
  /// Empty for an activity. This and `layer` are those of the first key that it stands for.
  std::optional<Phase> phase;
  std::size_t layer = 0;  ///< Each kernel has a number of its own, past the layers'.
  std::size_t type = 0;
  bool pooled = false;  ///< It stands for the minor sites of a type and phase.
  double seconds = 0;
};

struct Columns {
  std::vector<Column> list;
  std::vector<std::size_t> of_key;  ///< By cost key; meaningless for one that never ran.
};

/// Gives the `most` longest-running layer sites and kernels a column each, and pools the rest by
/// type and phase, so that the cost of the fit does not grow with the model. Sites that spend their
/// time in visits shorter than `briefest` seconds all share one column.
Columns choose_columns(const RunInfo& info, std::span<const TimeUse> sites, std::size_t most,
                       double briefest = 0);

}  // namespace layerwatt
