#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "analysis/activity.hpp"

namespace layerwatt {

/// One unknown power. Columns with equal `type` or `layer` are expected to be alike.
struct Column {
  Site site;  ///< The first site that it stands for.
  std::size_t type = 0;
  bool pooled = false;  ///< It stands for the minor sites of a type and phase.
  double seconds = 0;
};

struct Columns {
  std::vector<Column> list;
  std::vector<std::size_t> of_site;  ///< By site index; meaningless for a site that never ran.
};

/// Gives the `most` longest-running layer sites a column each, and pools the rest by type and
/// phase, so that the cost of the fit does not grow with the model. Sites that spend their time in
/// visits shorter than `briefest` seconds all share one column.
Columns choose_columns(const RunInfo& info, std::span<const SiteUse> sites, std::size_t most,
                       double briefest = 0);

}  // namespace layerwatt
