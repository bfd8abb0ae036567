#pragma once

#include <span>
#include <string>
#include <vector>

#include "model/profile.hpp"
#include "trace/launches.hpp"

namespace layerwatt::trace {

struct ProcessSteps {
  std::vector<TimeRange> ranges;  ///< In order, and disjoint.
  std::string source;             ///< "marks", "calls" or "window".
  std::size_t warmup = 0;         ///< The first steps, if they compile.
  std::size_t dropped = 0;

  [[nodiscard]] std::span<const TimeRange> settled() const {
    return std::span{ranges}.subspan(warmup);
  }
};

/// From step markers, else from calls of the costliest `tf.function`, else one window.
ProcessSteps find_steps(const TraceProcess& process, std::span<const Launch> launches);

/// Fills in the steps and their breakdown, the ranks and the devices' utilisation.
void summarise_steps(const Trace& trace, std::span<const ProcessSteps> steps, Profile& profile);

std::string device_name(const Trace& trace, const TraceProcess& process, const TraceDevice& device);

}  // namespace layerwatt::trace
