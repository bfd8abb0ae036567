#pragma once

#include <filesystem>

#include "sensors/counter.hpp"

namespace layerwatt {

/// LAYERWATT_SYSFS, or /sys.
std::filesystem::path sysfs_root();

/// The RAPL zones that can be added up: each package and its DRAM once, or else the platform.
Sensors find_powercap(const std::filesystem::path& sysfs);

}  // namespace layerwatt
