#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/profile.hpp"
#include "model/run.hpp"

namespace layerwatt {

struct SiteUse {
  std::uint64_t calls = 0;
  std::uint64_t visits = 0;    ///< The times that it became the innermost span.
  double seconds = 0;          ///< Without its children, summed over threads.
  double wall_seconds = 0;     ///< The same, with time shared among threads that ran at once.
  double squared_seconds = 0;  ///< Summed over visits.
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
