#pragma once

#include <algorithm>
#include <optional>

#include "model/profile.hpp"

namespace layerwatt::ranks {

/// Adds what is known. The sum is unknown only if every part is.
template <typename Number>
void accumulate(std::optional<Number>& sum, const std::optional<Number>& part) {
  if (part) sum = sum.value_or(0) + *part;
}

/// Ranks run the same code on like sensors, so their errors are taken to move together.
inline void accumulate(std::optional<Energy>& sum, const std::optional<Energy>& part) {
  if (!part) return;
  const Energy before = sum.value_or(Energy{});
  sum = {before.joules + part->joules, before.low + part->low, before.high + part->high};
}

inline void accumulate(Cost& sum, const Cost& part) {
  sum.seconds += part.seconds;
  accumulate(sum.energy, part.energy);
}

inline Cost& outside_cost(Profile& profile, Activity activity) {
  const auto row = std::ranges::find(profile.outside, activity, &Outside::activity);
  if (row != profile.outside.end()) return row->cost;
  const auto last = std::ranges::find(profile.outside, Activity::other, &Outside::activity);
  return profile.outside.insert(last, {activity})->cost;
}

}  // namespace layerwatt::ranks
