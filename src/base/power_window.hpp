// Validates the averaging window that the user gives for a power log.
#pragma once

#include <cmath>

#include "base/error.hpp"
#include "base/time.hpp"

namespace layerwatt {

/// Converts the time over which a power log's sensor averages. Throws Error if it is out of range.
inline Nanos power_window_from_ms(double milliseconds) {
  if (milliseconds >= 0 && milliseconds <= 60'000) return std::llround(milliseconds * 1e6);
  throw Error{"The power window is out of range. Give milliseconds from 0 to 60000."};
}

}  // namespace layerwatt
