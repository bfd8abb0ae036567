// Finds the sensors that a run should read.
#pragma once

#include <filesystem>

#include "sensors/counter.hpp"
#include "sensors/nvml/nvml.hpp"
#include "sensors/sysfs.hpp"

namespace layerwatt {

struct SensorOptions {
  std::filesystem::path sysfs = sysfs_root();
  bool leave_out_cpu = false;
  bool leave_out_ram = false;
  bool leave_out_gpu = false;
  /// Whether CPU time is that of this process's descendants, in place of its own.
  bool descendants = false;
  NvmlOptions nvml;
};

/// The sensors of processors and memory, from the first interface that works: powercap, perf or
/// hwmon. It only reads files under `sysfs`, so it is safe to call as root.
Sensors find_processor_sensors(const std::filesystem::path& sysfs);

/// Every sensor that a run should read, with no domain twice, and then the job's CPU time.
Sensors find_sensors(const SensorOptions& options);

}  // namespace layerwatt
