// The short tables of layers: the tree of roles, and flat lists of roles, types or layers.
#pragma once

#include <string>

#include "report/report.hpp"
#include "report/table/text_style.hpp"

namespace layerwatt {

/// The costliest roles as a tree, the rows outside the model, and the costliest types.
std::string folded_tree(const Profile& profile, const TableOptions& options,
                        const TextStyle& style);
/// What `group` and `filter` ask for.
std::string flat_table(const Profile& profile, const TableOptions& options, const TextStyle& style);

}  // namespace layerwatt
