// Fills a CostTable from a run's spans and readings. Traces come this way too, wrapped as a Run.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "energy/fitted_run.hpp"
#include "energy/sharing.hpp"
#include "profile/cost_table.hpp"

namespace layerwatt {

struct AnalysisOptions {
  std::optional<double> watts_per_core;  ///< Replaces the run's own, where energy is estimated.
  Grid grid;                             ///< Replaces the run's own, figure by figure.
  // For a trace.
  std::optional<std::filesystem::path> power_log;
  std::optional<Nanos> power_window;
  /// The counters that other processes read too.
  std::shared_ptr<const Sharing> sharing;
};

struct AnalysedRun {
  FittedRun fitted;
  ProcessCosts costs;
  /// For each of `RunInfo::kernels`. They are in their owners' costs as well.
  std::vector<std::optional<double>> kernel_joules;
  /// The longest that any timed device spent in collectives.
  std::optional<double> device_collective_seconds;
};

/// Fills in time and energy. Throws Error if an option is out of range.
AnalysedRun analyse_run(std::shared_ptr<const Run> run, const AnalysisOptions& options = {});

/// For a live run: warns if compiled code hid some layers, or if no layer ran at all.
void warn_of_hidden_layers(ProcessCosts& costs);

}  // namespace layerwatt
