#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace layerwatt {

/// A warning, if affinity or a container's quota confines this process to part of the host whose
/// counters it reads.
std::optional<std::string> cpu_share_warning(const std::filesystem::path& sysfs);

}  // namespace layerwatt
