// Splits each step of a trace into parts. Every instant goes to the highest-priority part that is
// active on any thread or stream.
#include <fmt/format.h>

#include <array>
#include <map>
#include <numeric>

#include "timeline/steps.hpp"
#include "trace/trace_steps.hpp"
#include "trace/walk.hpp"

namespace layerwatt::trace {
namespace {

using enum StepPart::Index;

// The parts, highest priority first.
constexpr std::array kPriority{device_compute, device_copy,   collectives,  input,
                               compile,        kernel_launch, host_compute, other};
using PartTimes = StepSeconds;  // But in nanoseconds, whose sums are exact.

StepPart::Index part_of(const TraceEvent& event) {
  if (event.background) return other;
  switch (event.role) {
    case TraceRole::kernel:
      return device_compute;
    case TraceRole::copy:
      return device_copy;
    case TraceRole::collective:
    case TraceRole::host_collective:
      return collectives;
    case TraceRole::input:
      return input;
    case TraceRole::compile:
      return compile;
    case TraceRole::launch:
      return kernel_launch;
    case TraceRole::step:
    case TraceRole::function:
    case TraceRole::shown:
      return other;
    default:
      return host_compute;
  }
}

/// Calls `visit(step, nanoseconds)` for each step that `range` overlaps.
template <typename Visit>
void each_overlap(std::span<const TimeRange> steps, TimeRange range, const Visit& visit) {
  for (auto step = std::ranges::upper_bound(steps, range.begin, {}, &TimeRange::end);
       step != steps.end() && step->begin < range.end; ++step) {
    visit(static_cast<std::size_t>(step - steps.begin()),
          static_cast<double>(std::min(range.end, step->end) - std::max(range.begin, step->begin)));
  }
}

struct Sweep {
  std::vector<PartTimes> steps;
  std::vector<double> busy;  ///< By device, its time in kernels within the steps.
  bool launches = false;
};

Sweep sweep(const TraceProcess& process, std::span<const TimeRange> steps) {
  Sweep result{std::vector<PartTimes>(steps.size()), std::vector<double>(process.devices.size())};
  std::array<Nanos, kPriority.size()> active_until{};
  std::vector<Nanos> busy_until(process.devices.size());
  Nanos time = 0;
  const auto advance = [&](Nanos until) {
    for (std::size_t rank = 0; time < until; ++rank) {
      const StepPart::Index part = kPriority[rank];
      const Nanos stop = part == other ? until : std::min(until, active_until[part]);
      if (stop <= time) continue;
      each_overlap(steps, {time, stop},
                   [&](std::size_t step, double nanos) { result.steps[step][part] += nanos; });
      time = stop;
    }
  };
  walk_in_time(process, [&](const TraceTrack& track, const TraceEvent& event) {
    const StepPart::Index part = part_of(event);
    if (part != other && event.end() > active_until[part]) {
      advance(event.begin);
      active_until[part] = event.end();
    }
    result.launches = result.launches || part == kernel_launch;
    if (!event.is_kernel() || event.end() <= busy_until[*track.device]) return;
    const Nanos from = std::max(event.begin, std::exchange(busy_until[*track.device], event.end()));
    each_overlap(steps, {from, event.end()},
                 [&](std::size_t, double nanos) { result.busy[*track.device] += nanos; });
  });
  advance(process.range.end);
  return result;
}

double total_of(const PartTimes& parts) { return std::accumulate(parts.begin(), parts.end(), 0.0); }

}  // namespace

std::string device_name(const Trace& trace, const TraceProcess& process,
                        const TraceDevice& device) {
  const bool ranks = trace.processes.front().rank != trace.processes.back().rank;
  return fmt::format("{}GPU {}{}", ranks ? fmt::format("rank {} ", *process.rank) : "",
                     device.index, device.model.empty() ? "" : fmt::format(" ({})", device.model));
}

Steps summarise_steps(const Trace& trace, std::span<const ProcessSteps> steps,
                      TraceSummary& summary) {
  struct Rank {
    std::uint64_t count = 0;
    std::uint64_t warmup = 0;
    double nanos = 0;
    std::map<std::int64_t, DeviceUse> devices;  ///< With nanoseconds for utilisation.
  };
  std::map<std::int64_t, Rank> ranks;
  StepStatistics statistics;
  bool launches = false;
  bool devices = false;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const TraceProcess& process = trace.processes[i];
    const Sweep swept = sweep(process, steps[i].settled());
    Rank& rank = ranks[*process.rank];
    rank.count += steps[i].ranges.size();
    rank.warmup += steps[i].warmup;
    for (const PartTimes& step : swept.steps) rank.nanos += total_of(step);
    for (std::size_t device = 0; device < process.devices.size(); ++device) {
      DeviceUse& use = rank.devices[process.devices[device].index];
      use = {device_name(trace, process, process.devices[device]),
             use.utilisation.value_or(0) + swept.busy[device]};
    }
    for (PartTimes step : swept.steps) {
      for (double& part : step) part /= 1e9;
      statistics.add(step);
    }
    launches = launches || swept.launches;
    devices = devices || !process.devices.empty();
  }

  Steps all{.source = steps.front().source};
  // Launches with no device work mean that the device was not traced, not that it was idle.
  constexpr std::array kOnDevice{device_compute, device_copy};
  statistics.describe(all, std::span{kOnDevice}.first(launches && !devices ? kOnDevice.size() : 0));
  for (auto& [number, rank] : ranks) {
    if (rank.count > all.count) all.warmup = rank.warmup;
    all.count = std::max(all.count, rank.count);
    summary.ranks.push_back(
        {number, rank.count, rank.nanos / 1e9 / static_cast<double>(rank.count - rank.warmup)});
    for (auto& [index, use] : rank.devices) {
      use.utilisation =
          rank.nanos > 0 ? std::optional{*use.utilisation / rank.nanos} : std::nullopt;
      summary.devices.push_back(std::move(use));
    }
  }
  return all;
}

}  // namespace layerwatt::trace
