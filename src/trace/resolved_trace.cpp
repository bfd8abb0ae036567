#include "trace/resolved_trace.hpp"

#include <algorithm>

namespace layerwatt::trace {

namespace {

/// Gives device work without an owner that of its launch.
void follow_launches(ResolvedTrace& resolved) {
  std::vector<ProcessSites>& sites = resolved.owners.sites;
  for (std::size_t i = 0; i < sites.size(); ++i) {
    for (const auto& [call, process, work] : resolved.graphs[i].launches) {
      sites[process][work.track][work.index] = sites[i][call.track][call.index];
    }
  }
  for (std::size_t i = 0; i < sites.size(); ++i) {
    for (const auto& [call, work] : resolved.launches[i]) {
      Site& site = sites[i][work.track][work.index];
      if (site == Activity::other) site = sites[i][call.track][call.index];
      const bool replays = event_at(resolved.trace.processes[i], call).call == RuntimeCall::replay;
      if (site == Activity::other && replays) site = Activity::graph;
    }
  }
}

/// Charges collectives to their own activity, and not to the layer that happened to fill a bucket
/// of gradients.
void set_collectives_apart(const TraceProcess& process, ProcessSites& sites) {
  for (std::size_t track = 0; track < sites.size(); ++track) {
    const TraceEvents& events = process.tracks[track].events;
    for (std::size_t index = 0; index < events.size(); ++index) {
      if (events[index].role == TraceRole::collective) sites[track][index] = Activity::collective;
    }
  }
}

}  // namespace

ResolvedTrace::ResolvedTrace(Trace&& read, Owners&& found)
    : trace{std::move(read)}, owners{std::move(found)} {
  for (const TraceProcess& process : trace.processes) launches.push_back(match_launches(process));
  graphs = match_graphs(trace, launches);
  follow_launches(*this);
  for (std::size_t i = 0; i < trace.processes.size(); ++i) {
    set_collectives_apart(trace.processes[i], owners.sites[i]);
    // A file that only captures the graphs that another replays is set-up, and no step.
    const bool prepares = !graphs[i].launches.empty() && graphs[i].matched_replays.empty();
    steps.push_back(find_steps(trace.processes[i], launches[i]));
    if (prepares && steps.back().source == StepSource::window) steps.back() = {};
  }
}

bool ResolvedTrace::has_device_work() const {
  return std::ranges::any_of(trace.processes,
                             [](const TraceProcess& process) { return !process.devices.empty(); });
}

}  // namespace layerwatt::trace
