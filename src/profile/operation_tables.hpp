// Sums the operations in cost tables into a profile's lists of kernels and operators.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "profile/cost_table.hpp"

namespace layerwatt {

class OperationTables {
 public:
  void add(const CostTable& table);
  [[nodiscard]] Operations finish(TraceSummary trace) const;

 private:
  using ByName = std::map<std::string, OperationCost>;

  ByName kernels_;
  ByName operators_;
  std::vector<std::pair<std::string, ByName>> by_layer_;
  std::map<std::string, std::size_t> places_;  // In `by_layer_`.
};

}  // namespace layerwatt
