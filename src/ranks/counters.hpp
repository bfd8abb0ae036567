// Settles which counters each process of a job takes its energy from, so that each counts once.
#pragma once

#include <memory>
#include <span>

#include "energy/sharing.hpp"
#include "ranks/processes.hpp"

namespace layerwatt::ranks {

/// Launchers share a counter among themselves, and so do the other processes. What a launcher saw
/// therefore includes what the processes under it did.
struct Shared {
  std::shared_ptr<const Sharing> among_workers;
  std::shared_ptr<const Sharing> among_launchers;
};

/// Replaces the run of a process that could not read its host's counters with one that has the
/// readings of a process that could, and tells launchers which devices the job used.
Shared share_counters(std::span<Process> processes);

}  // namespace layerwatt::ranks
