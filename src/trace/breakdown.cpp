// Splits each step of a trace into parts. Every instant goes to the highest-priority part that is
// active on any thread or stream.
#include <fmt/format.h>

#include <array>
#include <deque>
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

// Shorter gaps in a device's work, while the host waits for it, are the cost of starting a kernel.
constexpr Nanos kShortestWait = 200 * kMicrosecond;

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
    case TraceRole::profiler:
    case TraceRole::function:
    case TraceRole::shown:
      return other;
    default:
      return host_compute;
  }
}

bool is_wait(const TraceEvent& event) { return event.waits && event.length >= kShortestWait; }

/// A copy of a thread's events in which its work on the host stops for each wait. Otherwise the
/// operator around a wait would pass for computing.
TraceTrack cut_at_waits(const TraceTrack& track) {
  std::vector<TimeRange> waits;
  for (const TraceEvent& event : track.events) {
    if (!is_wait(event)) continue;
    const Nanos begin = waits.empty() ? event.begin : std::max(event.begin, waits.back().end);
    if (event.end() > begin) waits.push_back({begin, event.end()});
  }
  TraceTrack cut;
  std::array<Nanos, kPriority.size()> covered{};
  for (TraceEvent event : track.events) {
    const StepPart::Index part = part_of(event);
    if (is_wait(event) || (part != host_compute && part != kernel_launch)) {
      cut.events.push_back(event);
      continue;
    }
    const Nanos end = event.end();
    Nanos from = std::max(event.begin, covered[part]);
    covered[part] = std::max(covered[part], end);
    event.waits = false;
    for (auto wait = std::ranges::upper_bound(waits, from, {}, &TimeRange::end); from < end;
         ++wait) {
      event.begin = from;
      event.length = (wait == waits.end() ? end : std::min(end, wait->begin)) - from;
      if (event.length > 0) cut.events.push_back(event);
      if (wait == waits.end()) break;
      from = wait->end;
    }
  }
  if (!std::ranges::is_sorted(cut.events, {}, &TraceEvent::begin)) {
    std::ranges::stable_sort(cut.events, {}, &TraceEvent::begin);
  }
  return cut;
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
  double waiting = 0;        ///< The part of `other` in which the host waited for a device.
  bool launches = false;
};

Sweep sweep(const TraceProcess& process, std::span<const TimeRange> steps) {
  Sweep result{std::vector<PartTimes>(steps.size()), std::vector<double>(process.devices.size())};
  std::array<Nanos, kPriority.size()> active_until{};
  std::vector<Nanos> busy_until(process.devices.size());
  Nanos time = 0;
  Nanos waiting_until = 0;
  const auto charge = [&](StepPart::Index part, Nanos stop) {
    each_overlap(steps, {std::exchange(time, stop), stop},
                 [&](std::size_t step, double nanos) { result.steps[step][part] += nanos; });
  };
  const auto wait_until = [&](Nanos stop) {
    if (stop <= time) return;
    if (stop - time < kShortestWait && result.launches) {
      charge(kernel_launch, stop);
      return;
    }
    each_overlap(steps, {time, stop}, [&](std::size_t, double nanos) { result.waiting += nanos; });
  };
  const auto advance = [&](Nanos until) {
    for (std::size_t rank = 0; time < until; ++rank) {
      const StepPart::Index part = kPriority[rank];
      if (part == other) wait_until(std::min(until, waiting_until));
      const Nanos stop = part == other ? until : std::min(until, active_until[part]);
      if (stop > time) charge(part, stop);
    }
  };
  std::deque<TraceTrack> copies;
  std::vector<const TraceTrack*> tracks;
  for (const TraceTrack& track : process.tracks) {
    const bool waits = std::ranges::any_of(track.events, is_wait);
    tracks.push_back(waits ? &copies.emplace_back(cut_at_waits(track)) : &track);
  }
  walk_in_time(tracks, [&](const TraceTrack& track, const TraceEvent& event) {
    const StepPart::Index part = part_of(event);
    Nanos& until = is_wait(event) ? waiting_until : active_until[part];
    if (part != other && event.end() > until) {
      advance(event.begin);
      until = event.end();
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
  return fmt::format("{}{} {}{}", ranks ? fmt::format("rank {} ", *process.rank) : "", device.kind,
                     device.index, device.model.empty() ? "" : fmt::format(" ({})", device.model));
}

Steps summarise_steps(const Trace& trace, std::span<const ProcessSteps> steps,
                      TraceSummary& summary, Diagnostics& warnings) {
  struct Rank {
    std::uint64_t count = 0;
    std::uint64_t warmup = 0;
    double nanos = 0;
    std::map<std::int64_t, DeviceUse> devices;  ///< With nanoseconds for utilisation.
  };
  std::map<std::int64_t, Rank> ranks;
  StepStatistics statistics;
  double waiting = 0;
  double total = 0;
  bool launches = false;
  bool devices = false;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const TraceProcess& process = trace.processes[i];
    const Sweep swept = sweep(process, steps[i].settled());
    Rank& rank = ranks[*process.rank];
    rank.count += steps[i].ranges.size();
    rank.warmup += steps[i].warmup;
    for (const PartTimes& step : swept.steps) {
      rank.nanos += total_of(step);
      total += total_of(step);
    }
    waiting += swept.waiting;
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

  if (devices && waiting > total / 10) {
    warnings.push_back({Code::trace_waits, 100 * waiting / total});
  }
  Steps all{.source = std::ranges::find_if(steps, [](const ProcessSteps& one) {
                        return !one.ranges.empty();
                      })->source};
  // Launches with no device work mean that the device was not traced, not that it was idle.
  constexpr std::array kOnDevice{device_compute, device_copy};
  statistics.describe(all, std::span{kOnDevice}.first(launches && !devices ? kOnDevice.size() : 0));
  if (waiting > 0 && all.mean_seconds) all.idle_seconds = *all.mean_seconds * waiting / total;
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
