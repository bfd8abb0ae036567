// Answers questions about single moments of a run, by reading it again with the watts of its fit.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "energy/allocation.hpp"
#include "energy/series.hpp"
#include "schema/run.hpp"
#include "schema/spans.hpp"
#include "timeline/layer_tree.hpp"

namespace layerwatt {

class FittedRun {
 public:
  FittedRun(std::shared_ptr<const Run> run, std::vector<PowerModel> models)
      : run_{std::move(run)}, tree_{run_->info().layers}, models_{std::move(models)} {}

  [[nodiscard]] const Run& run() const { return *run_; }
  [[nodiscard]] const LayerTree& tree() const { return tree_; }
  [[nodiscard]] const std::vector<PowerModel>& models() const { return models_; }

  /// Every finished call of a layer. Throws Error, with the choices, for an unknown name or phase.
  [[nodiscard]] std::vector<Pass> passes(std::string_view layer, std::string_view phase) const;
  /// The forward and backward passes of each of these layers.
  [[nodiscard]] std::vector<Series> series(std::span<const LayerId> layers) const;
  void emit_spans(SpanSink& sink) const;
  void emit_power(SpanSink& sink) const;

 private:
  std::shared_ptr<const Run> run_;
  LayerTree tree_;
  std::vector<PowerModel> models_;
};

}  // namespace layerwatt
