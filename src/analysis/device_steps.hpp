#pragma once

#include <map>
#include <optional>
#include <utility>

#include "analysis/activity.hpp"

namespace layerwatt {

/// The steps as the busiest timed device saw them. The host runs ahead of a device and then waits
/// for it, so its own steps say neither how long one takes nor what holds it up.
inline std::optional<Steps> steps_on_devices(const RunInfo& info,
                                             const std::map<std::size_t, RunActivity>& devices) {
  std::optional<Steps> busiest;
  for (const auto& [device, activity] : devices) {
    const Steps& steps = activity.steps;
    if (info.devices[device].idle_between_spans || !steps.breakdown) continue;
    if (!busiest || steps.breakdown->host_compute > busiest->breakdown->host_compute) {
      busiest = steps;
    }
  }
  if (!busiest) return busiest;
  for (auto* parts : {&busiest->breakdown, &busiest->breakdown_stddev}) {
    if (*parts) (*parts)->device_compute = std::exchange((*parts)->host_compute, 0);
  }
  return busiest;
}

}  // namespace layerwatt
