// Rolls tables of self costs up their layer trees into rows, and sums those of a job's processes by
// name. Modules, roles and types all become rows this way.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "profile/cost_table.hpp"

namespace layerwatt {

/// What a row's shares and rates are worked out against.
struct Totals {
  std::optional<double> joules;
  std::optional<double> joules_of_steps;  ///< Without start-up and shutdown.
  std::optional<Chip> chip;
  bool launch_times = false;  ///< As in CostTable.

  void set_shares(Cost& cost) const;
};

class LayerRows {
 public:
  /// `roles` has each layer's role, if the rows are to name it.
  void add(CostTable table, const std::vector<std::string>& roles = {});
  /// Gives the rows their shares and rates. Each parent comes before its children.
  [[nodiscard]] std::vector<Layer> finish(const Totals& totals) &&;
  /// Whether two tables gave one name different types.
  [[nodiscard]] bool types_differ() const { return types_differ_; }

 private:
  std::vector<Layer> layers_;
  std::vector<LayerId> parents_;  // Places in `layers_`.
  std::map<std::string, LayerId> places_;
  bool types_differ_ = false;
};

/// The tree of rows in which each parent comes before its children.
LayerTree tree_of(std::span<const Layer> rows);

}  // namespace layerwatt
