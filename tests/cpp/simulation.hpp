// A simulated training loop and energy counter, with planted wattages. It is deterministic.
#pragma once

#include <map>

#include "support.hpp"

namespace layerwatt::test {

struct Scenario {
  std::uint32_t seed = 1;
  double seconds = 4;
  double step_ms = 40;
  double period_ms = 1;
  std::size_t layers = 12;
  double lag_ms = 0;
  double window_ms = 0;
  double drift = 0.03;         ///< Amplitude of a slow swing in all power.
  double neighbour_watts = 0;  ///< Another job's load, on and off for seconds at a time.
  double time_jitter = 0.08;
  double period_jitter = 0.02;
  double overhead_ms = 0;     ///< In each call, at idle power. It swings with the host's pace.
  double stall_rate = 0.002;  ///< The share of polls after which the sampler is descheduled.
};

struct Score {
  double error = 0;  ///< All are fractions; errors and widths are of the layers' true joules.
  double error_by_time = 0;
  double coverage = 0;
  double half_width = 0;
  double total_error = 0;
};

struct Simulation {
  explicit Simulation(const Scenario& scenario);

  [[nodiscard]] Score score(const Profile& profile) const;

  MemoryRun run;
  /// What the package drew while each site ran, a neighbour's load included.
  std::map<std::uint32_t, std::vector<double>> call_joules;
  double total_joules = 0;
};

}  // namespace layerwatt::test
