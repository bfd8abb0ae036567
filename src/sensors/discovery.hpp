#pragma once

#include <filesystem>

#include "sensors/counter.hpp"
#include "sensors/powercap.hpp"

namespace layerwatt {

struct SensorOptions {
  std::filesystem::path sysfs = sysfs_root();
  bool leave_out_cpu = false;
  bool leave_out_ram = false;
  bool leave_out_gpu = false;
};

/// Every sensor that a run should read, with no domain twice, and then the process's CPU time.
Sensors find_sensors(const SensorOptions& options);

}  // namespace layerwatt
