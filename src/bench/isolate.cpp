#include "bench/isolate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.hpp"
#include "base/statistics.hpp"
#include "profile/builder.hpp"

namespace layerwatt {
namespace {

/// The cost of something in one pass of the model.
struct PassCost {
  double seconds = 0;
  std::optional<double> joules = 0;
  double margin = 0;  // Replays follow each other and may drift together, so margins add.
  bool settled = true;

  void add(const PassCost& other) {
    *this = {seconds + other.seconds, add_known(joules, other.joules), margin + other.margin,
             settled && other.settled};
  }

  [[nodiscard]] PassCost less(const PassCost& other) const {
    PassCost rest{std::max(0.0, seconds - other.seconds), std::nullopt, margin, settled};
    if (joules && other.joules) rest.joules = std::max(0.0, *joules - *other.joules);
    return rest;
  }
};

PassCost cost_of(const SteadyCost& steady) {
  return {steady.seconds, steady.joules, steady.margin, steady.settled};
}

/// One layer in one phase.
struct LayerCalls {
  std::uint64_t calls = 0;
  PassCost self;
  std::vector<std::optional<std::size_t>> replays;
};

using CallsByLayer = std::vector<std::array<LayerCalls, 2>>;

void check_calls(const std::vector<ReplayedCall>& calls, std::size_t layers, std::size_t replays) {
  for (std::size_t index = 0; index < calls.size(); ++index) {
    const ReplayedCall& call = calls[index];
    if (call.layer >= layers || call.caller >= index || call.replays[0] >= replays ||
        call.replays[1] >= replays) {
      throw Error{fmt::format("Call {} names a layer, caller or replay that is not there.", index)};
    }
  }
}

/// A call's self cost is the cost of its replay minus that of the calls inside it.
void add_self_costs(const std::vector<ReplayedCall>& calls, const std::vector<PassCost>& replays,
                    std::size_t phase, CallsByLayer& by_layer) {
  std::vector<PassCost> inside(calls.size());
  for (std::size_t index = calls.size(); index-- > 0;) {
    const ReplayedCall& call = calls[index];
    PassCost whole = inside[index];
    if (call.ran[phase]) {
      PassCost self;
      if (const auto replay = call.replays[phase]) self = replays[*replay].less(whole);
      whole.add(self);
      LayerCalls& layer_calls = by_layer[call.layer][phase];
      ++layer_calls.calls;
      layer_calls.self.add(self);
      layer_calls.replays.push_back(call.replays[phase]);
    }
    if (call.caller) inside[*call.caller].add(whole);
  }
}

std::uint64_t passes_covered(const std::vector<ReplayedCall>& calls,
                             const std::vector<double>& replayed_calls) {
  std::vector<double> uses(replayed_calls.size());
  for (const ReplayedCall& call : calls) {
    for (const auto& replay : call.replays) {
      if (replay) ++uses[*replay];
    }
  }
  double passes = HUGE_VAL;
  for (std::size_t index = 0; index < uses.size(); ++index) {
    if (uses[index] > 0) passes = std::min(passes, replayed_calls[index] / uses[index]);
  }
  return passes < 1 || passes == HUGE_VAL ? 1 : static_cast<std::uint64_t>(passes);
}

SelfCost self_cost(const SteadyStateMeter& meter, const PassCost& each, double passes) {
  SelfCost cost{.seconds = each.seconds * passes, .energy = {.incomplete = true}};
  if (!each.joules) return cost;
  // The interval is not cut off at 0 here, so that those of a parent and its children add up.
  const double joules = *each.joules * passes;
  const double margin = each.margin * passes;
  const double range = meter.choice().range_factor;
  cost.energy = EnergySum::of({joules, (joules - margin) / range, (joules + margin) * range});
  return cost;
}

CostTable fill_table(const RunInfo& info, const RunSummary& summary, const SteadyStateMeter& meter,
                     const CallsByLayer& by_layer, std::uint64_t passes) {
  CostTable table{info.layers};
  PassCost rest{summary.seconds,
                summary.energy ? std::optional{summary.energy->joules} : std::nullopt};
  for (const LayerId id : table.tree.order) {
    for (std::size_t phase = 0; phase < 2; ++phase) {
      const LayerCalls& layer_calls = by_layer[id][phase];
      if (layer_calls.calls == 0) continue;
      SelfCost& cost = table.at({id, kPhases[phase]}) =
          self_cost(meter, layer_calls.self, static_cast<double>(passes));
      cost.ran = true;
      cost.calls = layer_calls.calls * passes;
      rest = rest.less({cost.seconds, cost.energy.joules.value_or(0)});
    }
  }
  table.at(Activity::profiler) = self_cost(meter, rest, 1);
  return table;
}

/// A row for each layer and phase that was called, without its costs.
std::vector<IsolatedLayer> list_calls(const CostTable& table, const CallsByLayer& by_layer) {
  std::vector<std::array<bool, 2>> settled;
  for (const auto& [forward, backward] : by_layer) {
    settled.push_back({forward.self.settled, backward.self.settled});
  }
  table.tree.roll_up([&](LayerId parent, LayerId child) {
    for (std::size_t phase = 0; phase < 2; ++phase) settled[parent][phase] &= settled[child][phase];
  });
  std::vector<IsolatedLayer> rows;
  std::map<std::vector<std::optional<std::size_t>>, std::string> first_users;
  for (const LayerId id : table.tree.order) {
    const LayerTree::Node& node = table.tree.nodes[id];
    for (std::size_t phase = 0; phase < 2; ++phase) {
      const LayerCalls& layer_calls = by_layer[id][phase];
      if (layer_calls.calls == 0) continue;
      IsolatedLayer row{node.name, table.layers[id].type, node.depth, kPhases[phase],
                        {},        settled[id][phase]};
      const auto [first, is_new] = first_users.try_emplace(layer_calls.replays, node.name);
      if (!is_new && layer_calls.replays.front()) row.same_as = first->second;
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

/// Finds the mean cost of a call in a profile's rows.
class CallCosts {
 public:
  explicit CallCosts(const Profile& profile) {
    for (const Layer& layer : profile.layers) layers_[layer.name] = &layer;
  }

  [[nodiscard]] std::optional<CallCost> of(const IsolatedLayer& row) const {
    const auto layer = layers_.find(row.name);
    if (layer == layers_.end() || layer->second->type != row.type) return std::nullopt;
    const PhaseCost cost = layer->second->in(row.phase).value_or(PhaseCost{});
    if (cost.calls == 0) return std::nullopt;
    const auto calls = static_cast<double>(cost.calls);
    CallCost call{cost.total.seconds / calls};
    if (const auto& energy = cost.total.energy) {
      call.energy = {energy->joules / calls, energy->low / calls, energy->high / calls};
    }
    return call;
  }

 private:
  std::map<std::string_view, const Layer*> layers_;
};

void set_costs_in_run(Isolation& isolation, const Profile& run) {
  isolation.in_run_source = run.source;
  const CallCosts costs{run};
  std::size_t found = 0;
  for (IsolatedLayer& row : isolation.layers) {
    row.in_run = costs.of(row);
    if (row.in_run) ++found;
  }
  if (found == 0) {
    isolation.warnings.push_back({Code::in_run_other_model});
  } else if (run.source != isolation.source) {
    isolation.warnings.push_back(
        {Code::in_run_source_differs, name_of(run.source), name_of(isolation.source)});
  }
  for (const Diagnostic& warning : run.warnings) {
    if (!has_alike(isolation.warnings, warning)) {
      isolation.warnings.push_back({Code::from_run, warning});
    }
  }
}

void set_costs_alone(Isolation& isolation, const Profile& replays) {
  const CallCosts costs{replays};
  for (IsolatedLayer& row : isolation.layers) {
    row.alone = costs.of(row).value_or(CallCost{});
    const auto& alone = row.alone.energy;
    if (isolation.in_run_source == isolation.source && row.in_run && row.in_run->energy && alone &&
        alone->joules > 0) {
      row.difference = (row.in_run->energy->joules / alone->joules) - 1;
    }
  }
}

void warn_of_replays(const std::vector<PassCost>& replays, Isolation& isolation) {
  const auto unknown =
      std::ranges::count_if(replays, [](const PassCost& one) { return !one.joules; });
  const auto unsettled = std::ranges::count(replays, false, &PassCost::settled) - unknown;
  if (isolation.source != Source::none && unknown > 0) {
    isolation.warnings.push_back({Code::replays_unmeasured, unknown, replays.size()});
  }
  if (isolation.source == Source::estimated) {
    isolation.warnings.push_back({Code::replays_estimated});
  } else if (unsettled > 0) {
    isolation.warnings.push_back({Code::replays_unsettled, unsettled, replays.size()});
  }
}

}  // namespace

Isolated isolate(const Run& run, const RunSummary& whole, const std::vector<ReplayedCall>& calls,
                 const std::vector<Replay>& replays, const Profile* in_run) {
  check_calls(calls, run.info().layers.size(), replays.size());
  const SteadyStateMeter meter{run};
  RunSummary summary = whole;
  std::vector<PassCost> costs;
  std::vector<double> replayed_calls;
  for (const Replay& replay : replays) {
    const SteadyCost steady = meter.measure(replay.loop);
    PassCost each = cost_of(steady);
    if (replay.baseline) {
      const PassCost baseline = cost_of(meter.measure(*replay.baseline));
      each = each.less(baseline);
      each.add({.margin = baseline.margin, .settled = baseline.settled});
    }
    costs.push_back(each);
    replayed_calls.push_back(steady.calls);
  }

  CallsByLayer by_layer(run.info().layers.size());
  for (std::size_t phase = 0; phase < 2; ++phase) add_self_costs(calls, costs, phase, by_layer);
  const std::uint64_t passes = passes_covered(calls, replayed_calls);
  CostTable table = fill_table(run.info(), summary, meter, by_layer, passes);
  Isolation isolation{.source = summary.source,
                      .method = summary.method,
                      .passes = passes,
                      .layers = list_calls(table, by_layer),
                      .warnings = meter.warnings()};
  warn_of_replays(costs, isolation);
  if (in_run != nullptr) set_costs_in_run(isolation, *in_run);

  summary.method.push_back({Code::method_isolated, passes});
  summary.steps = {};
  summary.horizon = {};
  summary.warnings = isolation.warnings;
  Isolated isolated{build_profile({std::move(table), std::move(summary)}), std::move(isolation)};
  set_costs_alone(isolated.isolation, isolated.profile);
  return isolated;
}

}  // namespace layerwatt
