// Splits one sensor's energy among the sites and kernels that ran.
#pragma once

#include <optional>
#include <vector>

#include "energy/allocation.hpp"
#include "energy/energy_sum.hpp"
#include "energy/fit.hpp"
#include "timeline/activity.hpp"

namespace layerwatt {

struct Attribution {
  PowerModel model;
  bool response_known = false;
  std::vector<EnergySum> by_key;  ///< By cost key.
  double joules = 0;
  double stddev = 0;  ///< Standard deviation of `joules`, from the run's ends.
  std::size_t equations = 0;
  std::size_t unknowns = 0;
};

Attribution attribute(const Run& run, const TimeStatsByKey& uses, const SensorSummary& sensor,
                      std::shared_ptr<const CounterSharers> sharers = nullptr);

}  // namespace layerwatt
