// Which job and rank a process belongs to.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace layerwatt {

/// A process's place in a job of several.
struct Membership {
  std::string job;  ///< Equal for the processes of one job. Empty for a process on its own.
  std::optional<std::uint32_t> rank;
  std::optional<std::uint32_t> world_size;
  std::uint32_t restart = 0;  ///< How often the job's workers were started again before this one.
  std::string launch;         ///< Equal for one `layerwatt run` and all that it started.
  bool launcher = false;  ///< It is `layerwatt run`, whose CPU time is that of the whole command.
  std::string boot_id;    ///< Processes that share it share a clock and counters.
};

}  // namespace layerwatt
