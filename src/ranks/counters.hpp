// Decides which counters each process of a job takes its energy from, so that each counts once.
#pragma once

#include <memory>
#include <span>

#include "energy/sharing.hpp"
#include "ranks/processes.hpp"

namespace layerwatt::ranks {

/// Launchers (`layerwatt run`) divide a counter among themselves, and workers divide it separately.
/// A launcher's energy therefore includes that of the workers under it.
struct SharedCounters {
  std::shared_ptr<const Sharing> among_workers;
  std::shared_ptr<const Sharing> among_launchers;
};

/// Gives each process that could not read its host's counters the readings of one that could, and
/// tells launchers which devices the job used. Returns how the counters are shared.
SharedCounters share_counters(std::span<Process> processes);

}  // namespace layerwatt::ranks
