// Finds a trace's steps, and how each one's time divides. timeline/steps.hpp has the rules.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "schema/profile.hpp"
#include "trace/launches.hpp"

namespace layerwatt::trace {

struct ProcessSteps {
  std::vector<TimeRange> ranges;  ///< In order, and disjoint.
  StepSource source = StepSource::none;
  std::size_t warmup = 0;  ///< The first steps, if they compile.
  std::size_t dropped = 0;

  [[nodiscard]] std::span<const TimeRange> settled() const {
    return std::span{ranges}.subspan(warmup);
  }
};

/// Marks are the profiler's step events, and calls are those of the costliest `tf.function`.
ProcessSteps find_steps(const TraceProcess& process, std::span<const Launch> launches);

/// Gives the steps with their breakdown, and fills in the ranks and the devices' utilisation.
Steps summarise_steps(const Trace& trace, std::span<const ProcessSteps> steps,
                      TraceSummary& summary, Diagnostics& warnings);

std::string device_name(const Trace& trace, const TraceProcess& process, const TraceDevice& device);

}  // namespace layerwatt::trace
