// Compares two profiles, and tells a regression from noise.
#pragma once

#include <cstdint>

#include "schema/comparison.hpp"

namespace layerwatt {

/// docs/advice.md describes the figures and their noise.
Comparison compare(const Profile& before, const Profile& after);

enum class Verdict : std::uint8_t {
  within,     ///< The threshold or the noise.
  unknown,    ///< Past the threshold, with no measure of the noise.
  regression  ///< Past both.
};

/// `threshold` is a fraction of the figure before.
Verdict judge(const Change& change, double threshold);

}  // namespace layerwatt
