// Finds a process's job and rank in its environment.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "schema/membership.hpp"

namespace layerwatt {

// `layerwatt run` tells the processes that it starts its folder, and what identifies it.
inline constexpr const char* kRunVariable = "LAYERWATT_RUN";
inline constexpr const char* kLaunchVariable = "LAYERWATT_LAUNCH";

using Variables = std::function<std::optional<std::string>(const char*)>;

/// The place of a process that records into `folder`, as torchrun, Slurm and `layerwatt run` give
/// it.
Membership find_membership(const Variables& variables,
                           const std::optional<std::filesystem::path>& folder);

}  // namespace layerwatt
