#include "trace/trace_sensors.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "trace/trace_steps.hpp"

namespace layerwatt::trace {
namespace {

std::vector<TracedDevice> list_devices(const Trace& trace) {
  std::map<std::pair<std::int64_t, std::int64_t>, TracedDevice> found;
  for (const TraceProcess& process : trace.processes) {
    for (const TraceTrack& track : process.tracks) {
      if (!track.device) continue;
      const TraceDevice& device = process.devices[*track.device];
      TracedDevice& sum = found[{*process.rank, device.index}];
      sum = {
          *process.rank, device.index, sum.busy, {"", device_name(trace, process, device), true}};
      for (const TraceEvent& event : track.events) sum.busy += to_seconds(event.length);
    }
  }
  std::vector<TracedDevice> devices;
  devices.reserve(found.size());
  for (auto& [key, device] : found) devices.push_back(std::move(device));
  std::ranges::stable_sort(devices, std::greater{}, &TracedDevice::busy);
  devices.resize(std::min(devices.size(), kMaxDevices));
  std::set<std::int64_t> taken;  // Ranks on other hosts repeat indices.
  for (TracedDevice& device : devices) {
    const bool first = taken.insert(device.index).second;
    device.info.id = first ? std::to_string(device.index) : device.info.name;
  }
  return devices;
}

}  // namespace

TraceSensors without_sensors(const Trace& trace) {
  return {.about = {.range = {0, trace.length}, .unix_start = trace.unix_start.value_or(0)},
          .devices = list_devices(trace)};
}

TraceSensors sensors_of(std::shared_ptr<const Run> live, const Trace& trace) {
  TraceSensors sensors{
      .about = live->info(), .devices = list_devices(trace), .live = std::move(live)};
  RunInfo& about = sensors.about;
  about.own_time.reset();  // The tracer's overhead dominates, and is unknown.
  const Nanos late =
      trace.unix_start.value_or(0) - std::clamp<Nanos>(about.unix_start, 0, INT64_MAX / 2);
  const bool aligned = trace.unix_start && late < about.range.length() && late > -trace.length;
  sensors.shift = about.range.begin + (aligned ? late : 0);
  if (!aligned) {
    about.warnings.push_back({Code::trace_clock_unmatched});
  }

  // A trace knows a GPU only by its place among those that the process can see.
  std::vector<std::string> gpus;
  for (const CounterInfo& counter : about.counters) {
    const bool listed = std::ranges::find(gpus, counter.device) != gpus.end();
    if (counter.component == Component::gpu && !listed) gpus.push_back(counter.device);
  }
  for (TracedDevice& device : sensors.devices) {
    const auto place = static_cast<std::size_t>(device.index);
    if (place < gpus.size()) device.info.id = gpus[place];
  }
  if (gpus.size() > 1 && !sensors.devices.empty()) {
    about.warnings.push_back({Code::trace_gpus_by_order});
  }
  return sensors;
}

}  // namespace layerwatt::trace
