#include "trace/resolved_trace.hpp"

#include <algorithm>

namespace layerwatt::trace {

ResolvedTrace::ResolvedTrace(Trace&& read, Owners&& found)
    : trace{std::move(read)}, owners{std::move(found)} {
  for (std::size_t i = 0; i < trace.processes.size(); ++i) {
    launches.push_back(match_launches(trace.processes[i]));
    for (const auto& [call, work] : launches.back()) {
      Site& site = owners.sites[i][work.track][work.index];
      if (site == Activity::other) site = owners.sites[i][call.track][call.index];
    }
    for (std::size_t track = 0; track < owners.sites[i].size(); ++track) {
      const TraceEvents& events = trace.processes[i].tracks[track].events;
      for (std::size_t index = 0; index < events.size(); ++index) {
        // Charge collectives to their own activity, and not to the layer that happened to fill a
        // bucket of gradients.
        if (events[index].role != TraceRole::collective) continue;
        owners.sites[i][track][index] = Activity::collective;
      }
    }
    steps.push_back(find_steps(trace.processes[i], launches.back()));
  }
}

bool ResolvedTrace::has_device_work() const {
  return std::ranges::any_of(trace.processes,
                             [](const TraceProcess& process) { return !process.devices.empty(); });
}

}  // namespace layerwatt::trace
