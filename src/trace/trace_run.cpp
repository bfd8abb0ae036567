#include "trace/trace_run.hpp"

#include <algorithm>

#include "trace/span_log.hpp"
#include "trace/walk.hpp"

namespace layerwatt::trace {
namespace {

/// Logs a span wherever `key_of(index)` changes, or with `always` for every event. Its exit carries
/// `exit_value(index)`.
template <typename KeyOf, typename ExitValue>
void log_track(const TraceEvents& events, const KeyOf& key_of, const ExitValue& exit_value,
               bool always, SpanLog& log) {
  struct Level {
    CostKey key = Site{}.index();
    std::uint32_t depth = 0;
    std::optional<std::size_t> opened_by;
  };
  log.next_track();
  const auto enter = [&](std::size_t index, TimeRange range, Level outer) {
    const CostKey key = key_of(index);
    if ((key == outer.key && !always) || outer.depth + 1 == kMaxDepth) {
      return Level{outer.key, outer.depth};
    }
    log.enter(range.begin, key);
    return Level{key, outer.depth + 1, index};
  };
  walk_nested(events, Level{}, enter, [&](Level level, TimeRange range) {
    if (level.opened_by) log.exit(range.end, exit_value(*level.opened_by));
  });
}

/// When each event of a device's track was launched. An unknown launch gets a time far in the past.
std::vector<Nanos> launch_times_of(const TraceProcess& process, std::span<const Launch> launches,
                                   std::size_t track) {
  std::vector<Nanos> times(process.tracks[track].events.size(), INT64_MIN / 2);
  for (const auto& [call, work] : launches) {
    if (work.track != track) continue;
    // Take the middle of the launch call, since clock error lets its ends overlap its neighbours.
    times[work.index] = event_at(process, call).begin + (event_at(process, call).length / 2);
  }
  return times;
}

}  // namespace

TraceRun::TraceRun(const ResolvedTrace& resolved, TraceSensors sensors)
    : info_{std::move(sensors.about)},
      live_{std::move(sensors.live)},
      logged_{std::move(sensors.logged)} {
  info_.layers = resolved.owners.layers;
  info_.devices.clear();
  info_.devices_known = true;
  add_host(resolved, sensors.shift);
  for (const TracedDevice& device : sensors.devices) add_device(resolved, device, sensors.shift);
}

void TraceRun::add_host(const ResolvedTrace& resolved, Nanos shift) {
  SpanLog log{info_.range, shift};
  for (std::size_t process = 0; process < resolved.trace.processes.size(); ++process) {
    const std::vector<TraceTrack>& tracks = resolved.trace.processes[process].tracks;
    for (std::size_t track = 0; track < tracks.size(); ++track) {
      if (tracks[track].device) continue;
      const std::vector<Site>& sites = resolved.owners.sites[process][track];
      log_track(
          tracks[track].events, [&](std::size_t index) { return sites[index].index(); },
          [](std::size_t) { return 0U; }, false, log);
    }
  }
  host_ = log.finish(info_.warnings);
}

void TraceRun::add_device(const ResolvedTrace& resolved, const TracedDevice& device, Nanos shift) {
  info_.devices.push_back(device.info);
  devices_.emplace_back();
  const auto counter = std::ranges::find(info_.counters, device.info.id, &CounterInfo::device);
  if (counter == info_.counters.end()) return;
  SpanLog log{info_.range, shift};
  for (std::size_t i = 0; i < resolved.trace.processes.size(); ++i) {
    const TraceProcess& process = resolved.trace.processes[i];
    for (std::size_t track = 0; track < process.tracks.size(); ++track) {
      const auto& [name, place, events] = process.tracks[track];
      if (!place || process.rank != device.rank || process.devices[*place].index != device.index) {
        continue;
      }
      const TraceEvent* const first = events.begin();
      const auto key = [&](std::size_t index) {
        return key_of(resolved.owners.sites[i][track][index], first[index].name);
      };
      const auto base = static_cast<std::uint32_t>(launch_times_.size());
      for (const Nanos time : launch_times_of(process, resolved.launches[i], track)) {
        launch_times_.push_back(time + shift);
      }
      log_track(
          events, key, [&](std::size_t index) { return base + static_cast<std::uint32_t>(index); },
          true, log);
    }
  }
  devices_.back() = log.finish(info_.warnings);
  idle_seconds_ += to_seconds(log.idle());
}

CostKey TraceRun::key_of(Site owner, NameId kernel) {
  if (const auto known = keys_.find({owner.index(), kernel}); known != keys_.end()) {
    return known->second;
  }
  if (keys_.size() >= kMaxKernels) {
    unkeyed_.insert(kernel);
    return owner.index();
  }
  const auto key = static_cast<CostKey>(count_cost_keys(info_));
  info_.kernels.push_back({owner, kernel});
  return keys_[{owner.index(), kernel}] = key;
}

double TraceRun::idle_seconds() const {
  const auto timed = std::ranges::count_if(devices_, [](const auto& one) { return !one.empty(); });
  return timed > 0 ? idle_seconds_ / static_cast<double>(timed) : 0;
}

}  // namespace layerwatt::trace
