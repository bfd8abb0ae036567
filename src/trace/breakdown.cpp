// Each instant of a step goes to the first part that is active on any thread or stream.
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "analysis/statistics.hpp"
#include "trace/trace_steps.hpp"
#include "trace/walk.hpp"

namespace layerwatt::trace {
namespace {

enum StepPart : std::uint8_t {
  kDeviceCompute,
  kDeviceCopy,
  kCollectives,
  kInput,
  kCompile,
  kLaunch,
  kHostCompute,
  kOther,
  kParts,
};
using PartTimes = std::array<double, kParts>;  // Nanoseconds, whose sums are exact.

StepPart part_of(const TraceEvent& event) {
  if (event.background) return kOther;
  switch (event.role) {
    case TraceRole::kernel:
      return kDeviceCompute;
    case TraceRole::copy:
      return kDeviceCopy;
    case TraceRole::collective:
    case TraceRole::host_collective:
      return kCollectives;
    case TraceRole::input:
      return kInput;
    case TraceRole::compile:
      return kCompile;
    case TraceRole::launch:
      return kLaunch;
    case TraceRole::step:
    case TraceRole::function:
    case TraceRole::shown:
      return kOther;
    default:
      return kHostCompute;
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
  std::array<Nanos, kParts> active_until{};
  std::vector<Nanos> busy_until(process.devices.size());
  Nanos time = 0;
  const auto advance = [&](Nanos until) {
    for (std::size_t part = 0; time < until; ++part) {
      const Nanos stop = part == kOther ? until : std::min(until, active_until[part]);
      if (stop <= time) continue;
      each_overlap(steps, {time, stop},
                   [&](std::size_t step, double nanos) { result.steps[step][part] += nanos; });
      time = stop;
    }
  };
  walk_in_time(process, [&](const TraceTrack& track, const TraceEvent& event) {
    const StepPart part = part_of(event);
    if (part != kOther && event.end() > active_until[part]) {
      advance(event.begin);
      active_until[part] = event.end();
    }
    result.launches = result.launches || part == kLaunch;
    if (!event.is_kernel() || event.end() <= busy_until[*track.device]) return;
    const Nanos from = std::max(event.begin, std::exchange(busy_until[*track.device], event.end()));
    each_overlap(steps, {from, event.end()},
                 [&](std::size_t, double nanos) { result.busy[*track.device] += nanos; });
  });
  advance(process.range.end);
  return result;
}

double total_of(const PartTimes& parts) { return std::accumulate(parts.begin(), parts.end(), 0.0); }

Breakdown to_breakdown(PartTimes parts, bool device_unseen) {
  for (double& part : parts) part /= 1e9;
  Breakdown breakdown{parts[kInput],         parts[kHostCompute], parts[kLaunch],
                      parts[kDeviceCompute], parts[kDeviceCopy],  parts[kCollectives],
                      parts[kCompile],       parts[kOther]};
  if (device_unseen) breakdown.device_compute = breakdown.device_copy = std::nullopt;
  return breakdown;
}

void describe_spread(const std::vector<PartTimes>& all, bool device_unseen, Steps& steps) {
  const auto count = static_cast<double>(all.size());
  PartTimes mean{};
  for (const PartTimes& step : all) {
    for (std::size_t part = 0; part < kParts; ++part) mean[part] += step[part] / count;
  }
  steps.mean_seconds = total_of(mean) / 1e9;
  steps.breakdown = to_breakdown(mean, device_unseen);
  if (all.size() < 2) return;
  PartTimes spread{};
  double variance = 0;
  for (const PartTimes& step : all) {
    variance += square(total_of(step) - total_of(mean)) / (count - 1);
    for (std::size_t part = 0; part < kParts; ++part) {
      spread[part] += square(step[part] - mean[part]) / (count - 1);
    }
  }
  for (double& part : spread) part = std::sqrt(part);
  steps.stddev_seconds = std::sqrt(variance) / 1e9;
  steps.breakdown_stddev = to_breakdown(spread, device_unseen);
}

}  // namespace

std::string device_name(const Trace& trace, const TraceProcess& process,
                        const TraceDevice& device) {
  const bool ranks = trace.processes.front().rank != trace.processes.back().rank;
  return fmt::format("{}GPU {}{}", ranks ? fmt::format("rank {} ", *process.rank) : "",
                     device.index, device.model.empty() ? "" : fmt::format(" ({})", device.model));
}

void summarise_steps(const Trace& trace, std::span<const ProcessSteps> steps, Profile& profile) {
  struct Rank {
    std::uint64_t count = 0;
    std::uint64_t warmup = 0;
    double nanos = 0;
    std::map<std::int64_t, DeviceUse> devices;  ///< With nanoseconds for utilisation.
  };
  std::map<std::int64_t, Rank> ranks;
  std::vector<PartTimes> all;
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
    all.insert(all.end(), swept.steps.begin(), swept.steps.end());
    launches = launches || swept.launches;
    devices = devices || !process.devices.empty();
  }

  profile.steps = {.source = steps.front().source};
  describe_spread(all, launches && !devices, profile.steps);
  for (auto& [number, rank] : ranks) {
    if (rank.count > profile.steps.count) profile.steps.warmup = rank.warmup;
    profile.steps.count = std::max(profile.steps.count, rank.count);
    profile.operations.ranks.push_back(
        {number, rank.count, rank.nanos / 1e9 / static_cast<double>(rank.count - rank.warmup)});
    for (auto& [index, use] : rank.devices) {
      use.utilisation =
          rank.nanos > 0 ? std::optional{*use.utilisation / rank.nanos} : std::nullopt;
      profile.operations.devices.push_back(std::move(use));
    }
  }
}

}  // namespace layerwatt::trace
