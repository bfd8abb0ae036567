#include "sensors/discovery.hpp"

#include "sensors/cpu_share.hpp"
#include "sensors/cpu_time.hpp"

namespace layerwatt {

Sensors find_sensors(const SensorOptions& options) {
  Sensors sensors = find_powercap(options.sysfs);
  std::erase_if(sensors.counters, [&](const auto& counter) {
    return counter->info().part == Part::memory ? options.leave_out_ram : options.leave_out_cpu;
  });
  if (options.leave_out_cpu && sensors.counters.empty()) {
    sensors.problems = {"The CPU is disabled and there is no other counter, so energy is unknown."};
  }
  const auto share = sensors.counters.empty() ? std::nullopt : cpu_share_warning(options.sysfs);
  if (share) sensors.remarks.push_back(*share);
  if (!options.leave_out_cpu) sensors.counters.push_back(cpu_time_counter());
  return sensors;
}

}  // namespace layerwatt
