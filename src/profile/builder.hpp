// The only place where a Profile is made. It turns the tables of a job's processes into rows and
// groups, and derives throughput, carbon, the forecast and advice.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "profile/cost_table.hpp"
#include "profile/groups.hpp"
#include "profile/layer_rows.hpp"
#include "profile/operation_tables.hpp"

namespace layerwatt {

class ProfileBuilder {
 public:
  /// Tables are taken one at a time, so that a job's memory does not grow with its ranks.
  void add(CostTable table);
  [[nodiscard]] Profile finish(RunSummary summary, TraceSummary trace) &&;

 private:
  struct OutsideSum {
    Cost cost;
    double joules_outside_steps = 0;
    std::optional<double> host_seconds;
  };

  void add_outside(const CostTable& table);
  [[nodiscard]] Totals totals_of(const RunSummary& summary) const;
  [[nodiscard]] std::vector<Outside> outside_rows(const Totals& totals) const;

  LayerRows layers_;
  GroupBuilder groups_;
  std::map<std::string_view, OutsideSum> outside_;
  OperationTables operations_;
  std::optional<PeakMemory> memory_;  // Of the process with the highest peak.
  bool launch_times_ = false;
};

/// The profile of one process.
Profile build_profile(ProcessCosts costs);

}  // namespace layerwatt
