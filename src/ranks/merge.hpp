// Makes one profile of a job's processes. Their tables go to one ProfileBuilder, which sums them;
// this stage works out what holds for the job as a whole, such as its energy and its straggler.
#pragma once

#include <span>
#include <vector>

#include "profile/builder.hpp"
#include "profile/run_costs.hpp"
#include "ranks/processes.hpp"

namespace layerwatt::ranks {

/// What is kept of a process once its table has been added. A worker is any process that is not a
/// launcher (`layerwatt run`).
struct ProcessSummary {
  const Process* process = nullptr;
  RunSummary summary;
  std::vector<std::string> counters;  ///< The `counter_key` of each domain that gave energy.
  Cost collectives;                   ///< As the host saw them.
  std::optional<double> device_collective_seconds;
  std::array<double, 2> joules_outside_steps{};  ///< As in AnalysedRun.
};

/// For a launcher: start-up lasts until the first worker on its host begins, and shutdown from when
/// the last one ends. Empty for a worker.
std::optional<Periods> launcher_periods(const Process& process, std::span<const Process> all);

class JobMerger {
 public:
  /// Processes come in the order that `gather` gave, analysed with `share_counters`. They must
  /// outlive the merger.
  void add(const Process& process, AnalysedRun& analysed);
  /// `warnings` are those of `gather`.
  [[nodiscard]] Profile finish(const Diagnostics& warnings) &&;

 private:
  ProfileBuilder builder_;
  std::vector<ProcessSummary> all_;
  TraceSummary trace_;
};

// The parts of `finish`, in their order.
void sum_workers(std::span<const ProcessSummary> workers, RunSummary& job);
/// Fills in the job's energy. Returns the costs that the launchers measured beyond the workers'.
CostTable sum_energy(std::span<const ProcessSummary> all, RunSummary& job);
void list_ranks(std::span<const ProcessSummary> workers, RunSummary& job);

}  // namespace layerwatt::ranks
