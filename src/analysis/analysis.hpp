#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "analysis/allocation.hpp"
#include "analysis/layer_tree.hpp"
#include "analysis/series.hpp"
#include "model/profile.hpp"
#include "model/run.hpp"
#include "model/spans.hpp"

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

/// Throws Error unless `watts` can be a core's power.
void check_watts_per_core(double watts);

/// A run and what follows from it.
class Analysis {
 public:
  explicit Analysis(std::shared_ptr<const Run> run, const AnalysisOptions& options = {});

  [[nodiscard]] const Profile& profile() const { return profile_; }
  /// Every finished call of a layer. Throws Error, with the choices, for an unknown name or phase.
  [[nodiscard]] std::vector<Pass> passes(std::string_view layer, std::string_view phase) const;
  /// The passes of the layers down to `depth`, by name. The model is named after its type.
  [[nodiscard]] std::vector<std::pair<std::string, Series>> series(std::size_t depth) const;
  [[nodiscard]] const std::vector<Tariff>& tariffs() const { return tariffs_; }
  [[nodiscard]] const Run& run() const { return *run_; }
  /// Plays the run's spans and power.
  void replay(SpanSink& sink) const;

 private:
  std::shared_ptr<const Run> run_;
  LayerTree tree_;
  std::vector<Tariff> tariffs_;
  Profile profile_;
};

}  // namespace layerwatt
