// Sensors in Linux's hwmon.
#pragma once

#include <filesystem>

#include "sensors/counter.hpp"

namespace layerwatt {

/// Alternatives to RAPL: AMD's `amd_energy` sockets, Grace's sockets or a Jetson's rails.
Sensors find_hwmon_processors(const std::filesystem::path& sysfs);

/// Discrete AMD and Intel GPUs.
Sensors find_hwmon_gpus(const std::filesystem::path& sysfs);

}  // namespace layerwatt
