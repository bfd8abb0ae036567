// One profile from those of a job's processes.
#pragma once

#include <span>

#include "analysis/analysis.hpp"
#include "ranks/processes.hpp"

namespace layerwatt::ranks {

struct Analysed {
  const Process* process;
  const Analysis* analysis;
  const Profile* profile;  ///< The analysis's, with counts and operators added.
};

/// The processes are in the order that `gather` gave, and were analysed with `share_counters`.
Profile merge(std::span<const Analysed> all);

// The parts of `merge`, in their order. Workers are the processes that are no launchers.
void sum_rows(std::span<const Analysed> workers, Profile& job);
void sum_energy(std::span<const Analysed> all, Profile& job);
void list_ranks(std::span<const Analysed> workers, Profile& job);

}  // namespace layerwatt::ranks
