#include "schema/selection.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/statistics.hpp"
#include "base/text.hpp"

namespace layerwatt {

Grouping parse_grouping(std::string_view name) {
  const auto* const found = std::ranges::find(kGroupingNames, name);
  if (found != kGroupingNames.end()) return static_cast<Grouping>(found - kGroupingNames.begin());
  throw Error{"Cannot group by '" + printable(name) + "'. Choose role, type or layer."};
}

std::span<const Layer> rows_of(const Profile& profile, Grouping grouping) {
  if (grouping == Grouping::role) return profile.groups.by_role;
  return grouping == Grouping::type ? profile.groups.by_type : profile.layers;
}

Selection select_rows(std::span<const Layer> rows, std::string_view filter) {
  std::string pattern = "*";
  for (const char c : filter) pattern.append(c == '*' ? "" : "\\").push_back(c);
  pattern += '*';
  const auto matches = [&](const std::string& text) {
    return ::fnmatch(pattern.c_str(), text.c_str(), FNM_CASEFOLD) == 0;
  };
  Selection selection;
  std::size_t picked_depth = SIZE_MAX;  // Rows deeper than this are inside one in the sum.
  for (auto place = rows.begin(); place != rows.end(); ++place) {
    const Layer& row = *place;
    if (row.depth <= picked_depth) picked_depth = SIZE_MAX;
    // "lora" means the layers that are named so, and not the LoraModel around them.
    const auto wraps_a_match = [&] {
      const auto end = std::find_if(place + 1, rows.end(),
                                    [&](const Layer& one) { return one.depth <= row.depth; });
      return std::any_of(place + 1, end, [&](const Layer& one) { return matches(one.name); });
    };
    if (!matches(row.name) && (!matches(row.type) || wraps_a_match())) continue;
    selection.rows.push_back(&row);
    if (row.depth > picked_depth) continue;
    picked_depth = row.depth;
    selection.sum.add(row.total);
    accumulate(selection.sum.share, row.total.share);
    accumulate(selection.sum.share_of_steps, row.total.share_of_steps);
  }
  std::ranges::stable_sort(selection.rows, std::greater{},
                           [](const Layer* row) { return weight_of(*row); });
  return selection;
}

}  // namespace layerwatt
