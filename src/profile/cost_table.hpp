// The one table that every route fills: what each owner cost by itself, in one process. An owner is
// one phase of one layer, or an activity. Nothing here includes children; ProfileBuilder adds
// those.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "energy/energy_sum.hpp"
#include "schema/profile.hpp"
#include "schema/run.hpp"
#include "timeline/layer_tree.hpp"

namespace layerwatt {

struct SelfCost {
  bool ran = false;
  double seconds = 0;       ///< On the devices if `on_device`, and otherwise on the host.
  double host_seconds = 0;  ///< Used only where the table's devices were timed.
  EnergySum energy;
  std::optional<Work> work;  ///< Empty if unknown, which makes every ancestor's unknown too.

  // These describe the owner's own calls, and are not passed on to its parent.
  bool on_device = false;
  std::uint64_t calls = 0;
  Sampling top_level;
  std::optional<double> call_stddev_seconds;

  /// Adds what a child passes on to its parent.
  void add_child(const SelfCost& child);
};

/// The part of an owner's cost that went to one operator or kernel.
struct OperationCost {
  enum class Kind : std::uint8_t { host_operator, kernel };

  Kind kind = Kind::host_operator;
  Site owner;
  std::uint32_t name = 0;  ///< Its place in `CostTable::operation_names`.
  std::uint64_t calls = 0;
  // Whole nanoseconds add up exactly, so that equal costs stay equal and sort by name.
  double host_nanos = 0;
  std::optional<double> device_nanos;
  std::optional<double> joules;
};

struct CostTable {
  /// Nothing has run yet.
  explicit CostTable(std::vector<LayerInfo> all_layers = {});

  [[nodiscard]] SelfCost& at(Site site) { return sites[site.index()]; }
  [[nodiscard]] const SelfCost& at(Site site) const { return sites[site.index()]; }
  /// By site index: whether it or any descendant ran, so that it will have a row.
  [[nodiscard]] std::vector<bool> sites_with_rows() const;
  /// Gives each layer whose outputs or saved bytes are empty those of its children together. Such a
  /// layer is never called itself, and holds what its children do in their separate calls.
  void inherit_call_bytes();

  std::vector<LayerInfo> layers;
  LayerTree tree;
  std::vector<SelfCost> sites;  ///< By site index.
  std::vector<OperationCost> operations;
  std::vector<std::string> operation_names;
  /// By layer. Bytes include the children's already, since a shared tensor counts once.
  std::vector<Memory> memory;
  std::map<LayerId, std::uint64_t> peak_device_bytes;
  EnergyTotal energy;
  bool devices_timed = false;
  /// Seconds that are not `on_device` may be only those of launching work, and so give no rates.
  bool launch_times = false;
};

/// All that a route has to say of one process.
struct ProcessCosts {
  CostTable table;
  RunSummary summary;
  TraceSummary trace;
};

}  // namespace layerwatt
