#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

#include "model/profile.hpp"
#include "model/run.hpp"

namespace layerwatt {

/// The binary logarithm of a duration, to within 0.09. It is taken of every span, so it is quick.
inline double log_length(TimeRange range) {
  return (std::bit_cast<std::uint32_t>(static_cast<float>(range.length())) / double{1 << 23}) - 127;
}

struct SiteUse {
  std::uint64_t calls = 0;
  std::uint64_t visits = 0;    ///< The times that it became the innermost span.
  double seconds = 0;          ///< Without its children, summed over threads.
  double wall_seconds = 0;     ///< The same, with time shared among threads that ran at once.
  double squared_seconds = 0;  ///< Summed over visits.
  double log_lengths = 0;      ///< The visits' `log_length`, summed.
  Sampling top_level;
  // Of whole calls, children included, less the first, which holds the set-up.
  double timed_calls = 0;
  double call_seconds = 0;
  double call_squares = 0;

  SiteUse& operator+=(const SiteUse& other);
};

/// All that the events tell without a sensor.
struct RunActivity {
  std::vector<SiteUse> sites;  ///< By site index.
  Steps steps;
};

RunActivity survey_activity(const Run& run, std::vector<std::string>& warnings);

}  // namespace layerwatt
