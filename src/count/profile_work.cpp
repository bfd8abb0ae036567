#include "count/profile_work.hpp"

#include <algorithm>

#include "analysis/layer_tree.hpp"
#include "count/rates.hpp"
#include "count/replayed_work.hpp"

namespace layerwatt {
namespace {

/// A run's batches of work, added up.
struct RunWork {
  bool counted = false;
  bool made_graph = false;
  std::vector<Work> sites;
  std::vector<Memory> bytes;
};

RunWork read_work(const Run& run) {
  const std::size_t layers = run.info().layers.size();
  RunWork sum{.sites = std::vector<Work>(Site::count(layers), {.complete = true}),
              .bytes = std::vector<Memory>(layers)};
  for (std::size_t index = 0; index < run.work_batches(); ++index) {
    const WorkBatch batch = run.work(index);
    sum.counted = sum.counted || batch.counted;
    sum.made_graph = sum.made_graph || batch.made_graph;
    for (const auto& [site, macs, elementwise, incomplete, estimated] : batch.sites) {
      if (!site.exists_among(layers)) continue;
      sum.sites[site.index()].add({macs, elementwise, {}, {}, !incomplete, estimated});
    }
    for (const auto& [layer, memory] : batch.bytes) {
      if (layer < layers) sum.bytes[layer].grow_to(memory);
    }
  }
  return sum;
}

/// The run has each site's own work, and bytes only for the layers in which something happened.
void fill_in_tree(const LayerTree& tree, RunWork& work) {
  // Saved bytes are measured for a whole top-level call, so a layer in it with none has 0.
  for (const LayerId id : tree.order) {
    const LayerId parent = tree.nodes[id].parent;
    const bool is_known = !work.made_graph || (parent != kNoLayer && work.bytes[parent].saved);
    if (is_known) work.bytes[id].grow_to({.saved = 0});
  }
  std::vector<Memory> below(work.bytes.size());
  for (auto id = tree.order.rbegin(); id != tree.order.rend(); ++id) {
    const LayerId parent = tree.nodes[*id].parent;
    // A layer that is never called itself holds what its children do, in their separate calls.
    for (const auto figure : {&Memory::outputs, &Memory::saved}) {
      std::optional<std::uint64_t>& own = work.bytes[*id].*figure;
      if (!own) own = below[*id].*figure;
      if (!own || parent == kNoLayer) continue;
      below[parent].*figure = (below[parent].*figure).value_or(0) + *own;
    }
    if (parent == kNoLayer) continue;
    for (const Phase phase : kPhases) {
      work.sites[Site{parent, phase}.index()].add(work.sites[Site{*id, phase}.index()]);
    }
  }
}

}  // namespace

void add_work(const Run& run, Profile& profile) {
  if (run.work_batches() == 0) {
    count::add_replayed_work(run, profile);
    return;
  }
  RunWork work = read_work(run);
  if (work.counted) fill_in_tree(LayerTree{run.info().layers}, work);
  for (Layer& layer : profile.layers) {
    if (layer.id >= work.bytes.size()) continue;
    layer.memory = work.bytes[layer.id];
    if (layer.memory.gradients && !layer.in(Phase::backward)) layer.memory.gradients = 0;
    for (const Phase phase : kPhases) {
      std::optional<PhaseCost>& cost = layer.phases[static_cast<std::size_t>(phase)];
      if (!cost || !work.counted) continue;
      cost->work = work.sites[Site{layer.id, phase}.index()];
      // A time that is only that of launching the work on a device gives no rate.
      if (!run.info().unseen.device || cost->device_seconds) {
        count::set_rates(*cost->work, cost->total);
      }
    }
  }
  if (std::ranges::any_of(work.sites, &Work::estimated)) {
    profile.warnings.emplace_back(
        "The MACs marked ~ are an estimate: the lengths of packed sequences lie on the device, "
        "where reading them would make the job wait.");
  }
}

}  // namespace layerwatt
