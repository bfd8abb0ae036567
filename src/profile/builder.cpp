#include "profile/builder.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "advice/advice.hpp"
#include "base/statistics.hpp"
#include "energy/loss_curve.hpp"
#include "profile/carbon.hpp"
#include "profile/sampling.hpp"

namespace layerwatt {
namespace {

// The rows of `outside`, in their order. Each takes all the activities that share its name.
constexpr std::array kOutsideRows{Activity::input,      Activity::loss,      Activity::optimizer,
                                  Activity::collective, Activity::unsampled, Activity::compiled,
                                  Activity::compile,    Activity::profiler,  Activity::idle,
                                  Activity::other};

/// A layer's own figures, from before its children's were added to them.
struct OwnFigures {
  double seconds = 0;
  std::optional<double> joules;
  bool took_time = false;
};

/// Turns the table's self costs into totals, in place, and returns the self costs.
std::vector<OwnFigures> roll_up(CostTable& table) {
  std::vector<OwnFigures> own;
  own.reserve(table.sites.size());
  for (const SelfCost& cost : table.sites) {
    own.push_back({cost.seconds, cost.energy.joules,
                   cost.seconds > 0 || cost.host_seconds > 0 || cost.energy.incomplete});
  }
  table.tree.roll_up_sites([&](std::size_t parent, std::size_t child) {
    table.sites[parent].add_child(table.sites[child]);
  });
  table.tree.roll_up([&](LayerId parent, LayerId child) {
    auto& peaks = table.peak_device_bytes;
    if (peaks.contains(child)) peaks[parent] = std::max(peaks[parent], peaks[child]);
    // If a child was seen to run, the layer did not take its fused path, so drop the label.
    std::string& region = table.layers[parent].region;
    if (region == "fused" && table.at({child, Phase::forward}).ran) region.clear();
  });
  return own;
}

PhaseCost phase_row(const CostTable& table, const SelfCost& total, const OwnFigures& own) {
  PhaseCost cost{.calls = total.calls,
                 .total = {total.seconds, table.energy.interval_of(total.energy)},
                 .self_seconds = own.seconds,
                 .self_joules = own.joules,
                 .work = total.work,
                 .call_stddev_seconds = total.call_stddev_seconds};
  if (!own.joules && !own.took_time && total.energy.joules) cost.self_joules = 0;
  if (table.devices_timed) cost.host_seconds = total.host_seconds;
  if (total.on_device) cost.device_seconds = total.seconds;
  return cost;
}

/// Nothing if the layer never ran. The table has been rolled up.
std::optional<Layer> layer_row(const CostTable& table, LayerId id,
                               std::span<const OwnFigures> own) {
  const auto ran = [&](Phase phase) { return table.at({id, phase}).ran; };
  if (std::ranges::none_of(kPhases, ran)) return std::nullopt;
  const LayerTree::Node& node = table.tree.nodes[id];
  const LayerInfo& info = table.layers[id];
  Layer row{id, node.name, node.short_name, info.type, info.region, node.depth, info.params};
  EnergySum energy;
  for (const Phase phase : kPhases) {
    if (!ran(phase)) continue;
    const SelfCost& total = table.at({id, phase});
    row.phases[static_cast<std::size_t>(phase)] =
        phase_row(table, total, own[Site{id, phase}.index()]);
    row.total.seconds += total.seconds;
    energy.add(total.energy);
  }
  row.total.energy = table.energy.interval_of(energy);
  row.top_level = table.at({id, Phase::forward}).top_level;
  row.memory = table.memory[id];
  if (row.memory.gradients && !ran(Phase::backward)) row.memory.gradients = 0;
  if (table.peak_device_bytes.contains(id)) row.peak_device_bytes = table.peak_device_bytes.at(id);
  return row;
}

void add_cost(Cost& sum, const Cost& part) {
  sum.seconds += part.seconds;
  accumulate(sum.energy, part.energy);
}

void add_phase(PhaseCost& sum, const PhaseCost& part) {
  if (sum.host_seconds || part.host_seconds) {
    sum.host_seconds = sum.host_seconds.value_or(sum.total.seconds) +
                       part.host_seconds.value_or(part.total.seconds);
  }
  sum.calls += part.calls;
  add_cost(sum.total, part.total);
  sum.self_seconds += part.self_seconds;
  accumulate(sum.self_joules, part.self_joules);
  accumulate(sum.device_seconds, part.device_seconds);
  accumulate_work(sum.work, part.work);
  sum.call_stddev_seconds = std::max(sum.call_stddev_seconds, part.call_stddev_seconds);
}

/// Adds another process's row. Sizes are the largest, since each must fit on its own device.
void add_layer(Layer& sum, const Layer& part) {
  add_cost(sum.total, part.total);
  for (std::size_t phase = 0; phase < kPhases.size(); ++phase) {
    auto& mine = sum.phases[phase];
    if (const auto& theirs = part.phases[phase]; theirs && mine) {
      add_phase(*mine, *theirs);
    } else if (theirs) {
      mine = theirs;
    }
  }
  sum.top_level += part.top_level;
  sum.params = std::max(sum.params, part.params);
  sum.peak_device_bytes = std::max(sum.peak_device_bytes, part.peak_device_bytes);
  sum.memory.grow_to(part.memory);
}

void set_share(Cost& cost, const std::optional<Energy>& whole) {
  if (cost.energy && whole && whole->joules > 0) cost.share = cost.energy->joules / whole->joules;
}

/// Computes GFLOP/s and joules per GMAC. They stay unknown if MACs are missing, or if the time is
/// only that of launching the work.
void set_rates(PhaseCost& cost, bool launch_times) {
  if (!cost.work) return;
  Work& work = *cost.work;
  work.macs = std::round(work.macs);
  work.elementwise = std::round(work.elementwise);
  if (work.complete == false || work.macs <= 0 || cost.total.seconds <= 0) return;
  if (launch_times && !cost.device_seconds) return;
  work.gflops_per_second = 2 * work.macs / 1e9 / cost.total.seconds;
  if (cost.total.energy) work.joules_per_gmac = cost.total.energy->joules * 1e9 / work.macs;
}

}  // namespace

void ProfileBuilder::add(CostTable table) {
  launch_times_ = launch_times_ || table.launch_times;
  operations_.add(table);
  add_outside(table);
  add_layers(table);
}

void ProfileBuilder::add_outside(const CostTable& table) {
  std::map<std::string_view, SelfCost> sums;
  for (std::size_t activity = 0; activity < kActivityNames.size(); ++activity) {
    sums[kActivityNames[activity]].add_child(table.at(static_cast<Activity>(activity)));
  }
  for (const auto& [name, sum] : sums) {
    if (sum.seconds > 0 || sum.energy.joules) {
      add_cost(outside_[name], {sum.seconds, table.energy.interval_of(sum.energy)});
    }
  }
}

void ProfileBuilder::add_layers(CostTable& table) {
  const std::vector<OwnFigures> own = roll_up(table);
  // Index the names of earlier tables' rows only now, so that a single process never pays for it.
  for (auto place = static_cast<LayerId>(places_.size()); place < layers_.size(); ++place) {
    places_.emplace(layers_[place].name, place);
  }
  if (layers_.empty()) layers_.reserve(table.layers.size());
  std::vector<LayerId> place_of(table.layers.size(), kNoLayer);
  for (const LayerId id : table.tree.order) {
    std::optional<Layer> row = layer_row(table, id, own);
    if (!row) continue;
    if (const auto known = places_.find(row->name); known != places_.end()) {
      place_of[id] = known->second;
      models_differ_ = models_differ_ || layers_[known->second].type != row->type;
      add_layer(layers_[known->second], *row);
    } else {
      const LayerId parent = table.tree.nodes[id].parent;
      place_of[id] = static_cast<LayerId>(layers_.size());
      parents_.push_back(parent == kNoLayer ? kNoLayer : place_of[parent]);
      layers_.push_back(std::move(*row));
    }
  }
}

Profile ProfileBuilder::finish(RunSummary summary, TraceSummary trace) && {
  ProfileDraft profile{std::move(summary)};
  if (models_differ_) {
    profile.warnings.insert(profile.warnings.begin(), Diagnostic{Code::models_differ});
  }
  for (const Activity activity : kOutsideRows) {
    if (!outside_.contains(name_of(activity))) continue;
    profile.outside.push_back({activity, outside_[name_of(activity)]});
    set_share(profile.outside.back().cost, profile.energy);
  }
  for (Layer& layer : layers_) {
    profile.sampling += layer.top_level;
    set_share(layer.total, profile.energy);
    for (auto& phase : layer.phases) {
      if (!phase) continue;
      set_share(phase->total, profile.energy);
      set_rates(*phase, launch_times_);
    }
  }
  const LayerTree tree = LayerTree::of_parents(parents_);
  if (const Sampling& sampling = profile.sampling; sampling.skipped_calls > 0) {
    profile.warnings.push_back({Code::sampled, sampling.recorded_calls, sampling.calls()});
    scale_sampled(tree, layers_, profile.outside);
  }
  profile.layers.reserve(layers_.size());
  for (const LayerId place : tree.order) {
    profile.layers.push_back(std::move(layers_[place]));
    profile.layers.back().depth = tree.nodes[place].depth;
  }
  profile.operations = operations_.finish(std::move(trace));
  if (profile.energy && profile.seconds > 0) {
    profile.mean_watts = profile.energy->joules / profile.seconds;
  }
  profile.carbon = carbon_of(profile.energy, profile.grid);
  profile.diminishing_returns = find_diminishing_returns(profile.loss_curve);
  profile.advice = advise(profile);
  return profile;
}

Profile build_profile(ProcessCosts costs) {
  ProfileBuilder builder;
  builder.add(std::move(costs.table));
  return std::move(builder).finish(std::move(costs.summary), std::move(costs.trace));
}

}  // namespace layerwatt
