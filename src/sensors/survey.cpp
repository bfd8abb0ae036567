#include "sensors/survey.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <thread>

#include "base/text.hpp"
#include "sensors/polling/sampler.hpp"

namespace layerwatt {
namespace {

constexpr Nanos kWatchFor = 1200 * kMillisecond;

/// What follows the first "KEY :" in a file such as /proc/meminfo.
std::optional<std::string> proc_field(const char* path, std::string_view key) {
  std::istringstream lines{File{path, O_RDONLY}.read_at(0, 4096)};
  for (std::string line; std::getline(lines, line);) {
    const std::size_t value = line.find_first_not_of(" \t:", key.size());
    if (line.starts_with(key) && value != std::string::npos) return line.substr(value);
  }
  return std::nullopt;
}

std::optional<std::uint64_t> memory_field(std::string_view key) {
  const std::string text = proc_field("/proc/meminfo", key).value_or("");
  const auto kibibytes = parse_number<std::uint64_t>(text.substr(0, text.find(' ')));
  if (!kibibytes) return std::nullopt;
  return *kibibytes * 1024;
}

struct CpuTicks {
  double busy = 0;
  double all = 0;
};

CpuTicks read_cpu_ticks() {
  std::istringstream fields{proc_field("/proc/stat", "cpu ").value_or("")};
  CpuTicks ticks;
  double count = 0;
  // The fourth and fifth fields are idle time. Those past the eighth are included in earlier ones.
  for (int field = 1; field <= 8 && fields >> count; ++field) {
    ticks.all += count;
    ticks.busy += field == 4 || field == 5 ? 0 : count;
  }
  return ticks;
}

DeviceState describe_processors(CpuTicks before, CpuTicks after) {
  DeviceState state{
      .name = fmt::format("cpu ({}; {} threads)",
                          proc_field("/proc/cpuinfo", "model name").value_or("unnamed"),
                          ::sysconf(_SC_NPROCESSORS_ONLN)),
      .memory_bytes = memory_field("MemTotal")};
  const auto available = memory_field("MemAvailable");
  if (state.memory_bytes && available) state.used_bytes = *state.memory_bytes - *available;
  if (after.all > before.all) {
    state.utilisation = (after.busy - before.busy) / (after.all - before.all);
  }
  return state;
}

/// `changes` starts with the baseline.
SurveyedSensor measure(const CounterInfo& info, const std::vector<Reading>& changes, Nanos end) {
  SurveyedSensor sensor{.info = info};
  std::vector<Nanos> intervals;
  for (std::size_t i = 2; i < changes.size(); ++i) {
    intervals.push_back(changes[i].time - changes[i - 1].time);
  }
  std::ranges::sort(intervals);
  if (!intervals.empty()) sensor.period_seconds = to_seconds(intervals[intervals.size() / 2]);

  const bool is_power = info.quantity == Quantity::microwatts;
  double microjoules = 0;
  double seconds = 0;
  // Skip an energy counter's first reading, since the time of the update behind it is unknown.
  for (std::size_t i = is_power ? 0 : 1; i < changes.size(); ++i) {
    const bool last = i + 1 == changes.size();
    if (!is_power && (last || changes[i + 1].value < changes[i].value)) continue;
    const double held = to_seconds((last ? end : changes[i + 1].time) - changes[i].time);
    seconds += held;
    microjoules += is_power ? static_cast<double>(*changes[i].value) * held
                            : static_cast<double>(*changes[i + 1].value - *changes[i].value);
  }
  if (seconds > 0) sensor.watts = microjoules / 1e6 / seconds;
  return sensor;
}

/// The sum is unknown if there are per-die counters, since they may be one counter listed twice.
std::optional<double> processor_watts(const std::vector<SurveyedSensor>& sensors) {
  std::optional<double> sum;
  for (const SurveyedSensor& sensor : sensors) {
    if (sensor.info.component != Component::processor) continue;
    if (!sensor.watts || !sensor.info.twin_group.empty()) return std::nullopt;
    sum = sum.value_or(0) + *sensor.watts;
  }
  return sum;
}

/// Takes the GPU's last working sensor, which prefers power to the energy counter. Only a full run
/// checks that the counter can be trusted.
std::optional<double> gpu_watts(const std::vector<SurveyedSensor>& sensors,
                                const DeviceState& gpu) {
  std::optional<double> watts;
  for (const SurveyedSensor& sensor : sensors) {
    if (sensor.info.device == gpu.device && sensor.watts) watts = sensor.watts;
  }
  return watts;
}

}  // namespace

DeviceSurvey survey_devices(const SensorOptions& options) {
  Sensors found = find_sensors(options);
  std::erase_if(found.counters, [](const auto& counter) {
    return counter->info().quantity == Quantity::cpu_nanoseconds;
  });
  std::vector<CounterInfo> infos(found.counters.size());
  std::ranges::transform(found.counters, infos.begin(), &Counter::info);

  Sampler sampler{std::move(found.counters)};
  const CpuTicks ticks = read_cpu_ticks();
  std::this_thread::sleep_for(std::chrono::nanoseconds{infos.empty() ? kWatchFor / 6 : kWatchFor});
  const DeviceState processors = describe_processors(ticks, read_cpu_ticks());
  std::vector<std::vector<Reading>> changes(infos.size());
  for (const Reading& reading : sampler.take()) {
    auto& kept = changes[reading.counter];
    if (reading.value && (kept.empty() || kept.back().value != reading.value)) {
      kept.push_back(reading);
    }
  }

  DeviceSurvey survey{.notes = found.problems};
  const Nanos end = now();
  for (std::size_t i = 0; i < infos.size(); ++i) {
    survey.sensors.push_back(measure(infos[i], changes[i], end));
    if (changes[i].size() >= (infos[i].quantity == Quantity::microwatts ? 1U : 2U)) continue;
    survey.notes.push_back({Code::counter_silent, infos[i].name, !changes[i].empty(),
                            to_seconds(kWatchFor), infos[i].origin});
  }
  survey.devices.push_back({processors, processor_watts(survey.sensors)});
  for (const DeviceState& gpu : found.gpus) {
    survey.devices.push_back({gpu, gpu_watts(survey.sensors, gpu)});
  }
  for (const auto& notes : {sampler.take_warnings(), found.remarks, found.unused}) {
    append(survey.notes, notes);
  }
  return survey;
}

}  // namespace layerwatt
