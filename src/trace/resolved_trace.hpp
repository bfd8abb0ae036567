// A trace after its owners, launches and steps have been found.
#pragma once

#include <map>
#include <vector>

#include "profile/cost_table.hpp"
#include "schema/spans.hpp"
#include "trace/owners.hpp"
#include "trace/trace_steps.hpp"

namespace layerwatt::trace {

/// A trace with its owners, launches and steps, from which all its figures are computed.
struct ResolvedTrace {
  /// Gives device work the owner of its launch, and finds the steps.
  ResolvedTrace(Trace&& read, Owners&& found);

  [[nodiscard]] bool has_device_work() const;

  /// Calls `visit(event, site)` for each event on a device.
  template <typename Visit>
  void each_on_device(const Visit& visit) const {
    for (std::size_t process = 0; process < trace.processes.size(); ++process) {
      const std::vector<TraceTrack>& tracks = trace.processes[process].tracks;
      for (std::size_t track = 0; track < tracks.size(); ++track) {
        if (!tracks[track].device) continue;
        for (std::size_t i = 0; i < tracks[track].events.size(); ++i) {
          visit(tracks[track].events[i], owners.sites[process][track][i]);
        }
      }
    }
  }

  Trace trace;
  Owners owners;
  std::vector<std::vector<Launch>> launches;  ///< By process, like the steps.
  std::vector<ProcessSteps> steps;
};

/// Joules by the index of the owner's site and the kernel's name.
using KernelJoules = std::map<std::pair<std::uint32_t, NameId>, double>;

/// Fills in the table's operations, and the shares that follow from them.
void tabulate_operations(const ResolvedTrace& resolved, const KernelJoules& joules,
                         ProcessCosts& costs);

/// Sends the threads and streams to `sink`, shifted by `shift` and cut to `length`. With `whole`,
/// it also sends the steps and the layers.
void emit_trace_spans(const ResolvedTrace& resolved, Nanos shift, Nanos length, bool whole,
                      SpanSink& sink);

}  // namespace layerwatt::trace
