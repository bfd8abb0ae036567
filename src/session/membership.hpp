// Finds a process's job and rank in its environment.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "schema/membership.hpp"

namespace layerwatt {

// The variables in which `layerwatt run` gives its child processes the run's folder and its own id.
inline constexpr const char* kRunVariable = "LAYERWATT_RUN";
inline constexpr const char* kLaunchVariable = "LAYERWATT_LAUNCH";

using Variables = std::function<std::optional<std::string>(const char*)>;

/// The job and rank of a process that records into `folder`, from the variables of torchrun, Slurm
/// and `layerwatt run`.
Membership find_membership(const Variables& variables,
                           const std::optional<std::filesystem::path>& folder);

}  // namespace layerwatt
