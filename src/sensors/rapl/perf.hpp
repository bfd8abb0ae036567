// RAPL through Linux's perf events.
#pragma once

#include <filesystem>

#include "sensors/counter.hpp"

namespace layerwatt {

/// RAPL through perf's `power` events: each package and its DRAM, or else the platform.
Sensors find_perf_power(const std::filesystem::path& sysfs);

}  // namespace layerwatt
