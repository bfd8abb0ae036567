#include "profile/operation_tables.hpp"

#include <algorithm>
#include <utility>

#include "base/statistics.hpp"

namespace layerwatt {
namespace {

void add_operation(OperationCost& sum, const OperationCost& part) {
  sum.calls += part.calls;
  sum.host_nanos += part.host_nanos;
  accumulate(sum.device_nanos, part.device_nanos);
  accumulate(sum.joules, part.joules);
  accumulate(sum.macs, part.macs);
  sum.mac_nanos += part.mac_nanos;
  sum.macs_complete = sum.macs_complete && part.macs_complete;
}

/// Costliest first: by the time on a device, then by that on the host, then by name.
std::vector<Operator> rank_operators(const std::map<std::string, OperationCost>& sums) {
  std::vector<Operator> rows;
  rows.reserve(sums.size());
  for (const auto& [name, sum] : sums) {
    rows.push_back({name, sum.calls, sum.host_nanos / 1e9,
                    sum.device_nanos ? std::optional{*sum.device_nanos / 1e9} : std::nullopt});
    if (!sum.macs || !sum.macs_complete) continue;
    rows.back().macs = sum.macs;
    if (sum.mac_nanos > 0) rows.back().gflops_per_second = 2 * *sum.macs / sum.mac_nanos;
  }
  std::ranges::stable_sort(rows, std::greater{}, [](const Operator& row) {
    return std::pair{row.device_seconds, row.self_seconds};
  });
  return rows;
}

}  // namespace

void OperationTables::add(const CostTable& table) {
  std::map<LayerId, std::vector<const OperationCost*>> in_layers;
  for (const OperationCost& cost : table.operations) {
    const bool is_kernel = cost.kind == OperationCost::Kind::kernel;
    add_operation((is_kernel ? kernels_ : operators_)[table.operation_names[cost.name]], cost);
    if (!is_kernel && cost.owner.is_layer()) in_layers[cost.owner.layer()].push_back(&cost);
  }
  for (const LayerId id : table.tree.order) {
    if (!in_layers.contains(id)) continue;
    const auto [place, fresh] = places_.try_emplace(table.tree.nodes[id].name, by_layer_.size());
    if (fresh) by_layer_.emplace_back(place->first, ByName{});
    for (const OperationCost* cost : in_layers[id]) {
      add_operation(by_layer_[place->second].second[table.operation_names[cost->name]], *cost);
    }
  }
}

Operations OperationTables::finish(TraceSummary trace) const {
  Operations operations{std::move(trace)};
  for (const auto& [name, sum] : kernels_) {
    operations.kernels.push_back({name, sum.calls, sum.device_nanos.value_or(0) / 1e9, sum.joules});
  }
  std::ranges::stable_sort(operations.kernels, std::greater{}, &Kernel::seconds);
  operations.operators = rank_operators(operators_);
  for (const auto& [layer, sums] : by_layer_) {
    operations.by_layer.push_back({layer, rank_operators(sums)});
  }
  return operations;
}

}  // namespace layerwatt
