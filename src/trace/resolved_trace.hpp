// A trace after its owners, launches and steps have been found.
#pragma once

#include <map>
#include <vector>

#include "profile/cost_table.hpp"
#include "schema/spans.hpp"
#include "trace/graphs.hpp"
#include "trace/owners.hpp"
#include "trace/trace_steps.hpp"
#include "trace/walk.hpp"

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

  /// Walks the operators of a process's threads as a tree. It calls `reader.open(event, range,
  /// site)` and `reader.close(range)` for each, and `reader.add_work(event, site)` for the device
  /// work of each launch. A replay's work comes with its captured launch, if that is known.
  template <typename Reader>
  void walk_operators(std::size_t number, Reader& reader) const {
    const TraceProcess& process = trace.processes[number];
    auto launch = launches[number].begin();
    auto captured = graphs[number].launches.begin();
    const auto add_work = [&](std::size_t in, Place work) {
      reader.add_work(event_at(trace.processes[in], work),
                      owners.sites[in][work.track][work.index]);
    };
    for (std::uint32_t track = 0; track < process.tracks.size(); ++track) {
      if (process.tracks[track].device) continue;
      const TraceEvents& events = process.tracks[track].events;
      const auto enter = [&](std::size_t index, TimeRange range, bool) {
        const Place place{track, static_cast<std::uint32_t>(index)};
        for (; launch != launches[number].end() && launch->call == place; ++launch) {
          if (std::ranges::binary_search(graphs[number].matched_replays, place)) continue;
          add_work(number, launch->work);
        }
        for (; captured != graphs[number].launches.end() && captured->call == place; ++captured) {
          add_work(captured->work_process, captured->work);
        }
        if (events[index].role != TraceRole::operation) return false;
        reader.open(events[index], range, owners.sites[number][track][index]);
        return true;
      };
      walk_nested(events, false, enter, [&](bool opened, TimeRange range) {
        if (opened) reader.close(range);
      });
    }
  }

  Trace trace;
  Owners owners;
  std::vector<std::vector<Launch>> launches;  ///< By process, like the rest.
  std::vector<ProcessGraphs> graphs;
  std::vector<ProcessSteps> steps;
};

/// Joules by the index of the owner's site and the kernel's name.
using KernelJoules = std::map<std::pair<std::uint32_t, NameId>, double>;

/// What the calls of a product or a convolution did.
struct CountedCalls {
  double macs = 0;
  double nanos = 0;  ///< With the operators inside them; on the device if there is one.
  bool complete = true;
};
/// By the index of the owner's site and the operator's name.
using OperatorMacs = std::map<std::pair<std::uint32_t, NameId>, CountedCalls>;

/// Fills in the table's operations, and the shares that follow from them.
void tabulate_operations(const ResolvedTrace& resolved, const KernelJoules& joules,
                         const OperatorMacs& macs, ProcessCosts& costs);

/// Sends the threads and streams to `sink`, shifted by `shift` and cut to `length`. With `whole`,
/// it also sends the steps and the layers.
void emit_trace_spans(const ResolvedTrace& resolved, Nanos shift, Nanos length, bool whole,
                      SpanSink& sink);

}  // namespace layerwatt::trace
