// RAPL through Linux's powercap files.
#pragma once

#include <filesystem>

#include "sensors/counter.hpp"

namespace layerwatt {

/// The RAPL zones that can be added up: each package and its DRAM once, or else the platform.
Sensors find_powercap(const std::filesystem::path& sysfs);

}  // namespace layerwatt
