// Compares two profiles, and tells a regression from noise.
#pragma once

#include <cstdint>

#include "schema/comparison.hpp"

namespace layerwatt {

/// Throws Error, with the choices, for an unknown name.
Per parse_per(std::string_view name);

/// docs/advice.md describes the figures, their noise, and the unit that is chosen without `per`.
/// Throws Error if a side does not know its amount of that unit.
Comparison compare(const Profile& before, const Profile& after,
                   std::optional<Per> per = std::nullopt);

enum class Verdict : std::uint8_t {
  within,     ///< The threshold or the noise.
  unknown,    ///< Past the threshold, with no measure of the noise.
  regression  ///< Past both.
};

/// `threshold` is a fraction of the figure before.
Verdict judge(const Change& change, double threshold);

}  // namespace layerwatt
