// Warns when a job may use only some of its host's CPUs.
#pragma once

#include <filesystem>
#include <optional>

#include "schema/diagnostic.hpp"

namespace layerwatt {

/// A warning, if affinity or a container's quota confines this process to part of the host whose
/// counters it reads.
std::optional<Diagnostic> cpu_share_warning(const std::filesystem::path& sysfs);

}  // namespace layerwatt
