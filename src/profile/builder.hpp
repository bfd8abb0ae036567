// The only place where a Profile is made. It rolls each table of self costs up its layer tree, sums
// the tables of a job's processes by layer name, and derives shares, rates, carbon and advice.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "profile/cost_table.hpp"
#include "profile/operation_tables.hpp"

namespace layerwatt {

class ProfileBuilder {
 public:
  /// Tables are taken one at a time, so that a job's memory does not grow with its ranks.
  void add(CostTable table);
  [[nodiscard]] Profile finish(RunSummary summary, TraceSummary trace) &&;

 private:
  void add_outside(const CostTable& table);
  void add_layers(CostTable& table);

  std::vector<Layer> layers_;
  std::vector<LayerId> parents_;  // Places in `layers_`.
  std::map<std::string, LayerId> places_;
  std::map<std::string_view, Cost> outside_;
  OperationTables operations_;
  bool launch_times_ = false;
  bool models_differ_ = false;
};

/// The profile of one process.
Profile build_profile(ProcessCosts costs);

}  // namespace layerwatt
