#include "insight/isolate.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "analysis/layer_tree.hpp"
#include "analysis/series.hpp"
#include "model/error.hpp"

namespace layerwatt {
namespace {

/// The cost of something in one pass of the model.
struct Outlay {
  double seconds = 0;
  std::optional<double> joules = 0;
  double margin = 0;  // Replays follow each other and may drift together, so margins add.
  bool settled = true;

  void add(const Outlay& other) {
    *this = {seconds + other.seconds, add_known(joules, other.joules), margin + other.margin,
             settled && other.settled};
  }

  [[nodiscard]] Outlay less(const Outlay& other) const {
    Outlay rest{std::max(0.0, seconds - other.seconds), std::nullopt, margin, settled};
    if (joules && other.joules) rest.joules = std::max(0.0, *joules - *other.joules);
    return rest;
  }
};

Outlay outlay_of(const Steady& steady) {
  return {steady.seconds, steady.joules, steady.margin, steady.settled};
}

/// One layer in one phase.
struct Account {
  std::uint64_t calls = 0;
  bool ran = false;
  Outlay self;
  Outlay total;
  std::vector<std::optional<std::size_t>> replays;
};

using Accounts = std::vector<std::array<Account, 2>>;

void check_calls(const std::vector<ReplayedCall>& calls, std::size_t layers, std::size_t replays) {
  for (std::size_t index = 0; index < calls.size(); ++index) {
    const ReplayedCall& call = calls[index];
    if (call.layer >= layers || call.caller >= index || call.replays[0] >= replays ||
        call.replays[1] >= replays) {
      throw Error{fmt::format("Call {} names a layer, caller or replay that is not there.", index)};
    }
  }
}

/// A call's own cost is what its replay took beyond those of the calls inside it.
void book_calls(const std::vector<ReplayedCall>& calls, const std::vector<Outlay>& replays,
                std::size_t phase, Accounts& accounts) {
  std::vector<Outlay> inside(calls.size());
  for (std::size_t index = calls.size(); index-- > 0;) {
    const ReplayedCall& call = calls[index];
    Outlay whole = inside[index];
    if (call.ran[phase]) {
      Outlay self;
      if (const auto replay = call.replays[phase]) self = replays[*replay].less(whole);
      whole.add(self);
      Account& account = accounts[call.layer][phase];
      ++account.calls;
      account.ran = true;
      account.self.add(self);
      account.replays.push_back(call.replays[phase]);
    }
    if (call.caller) inside[*call.caller].add(whole);
  }
}

void sum_up_the_tree(const LayerTree& tree, std::size_t phase, Accounts& accounts) {
  for (auto id = tree.order.rbegin(); id != tree.order.rend(); ++id) {
    Account& account = accounts[*id][phase];
    account.total.add(account.self);
    const LayerId parent = tree.nodes[*id].parent;
    if (parent == kNoLayer || !account.ran) continue;
    accounts[parent][phase].ran = true;
    accounts[parent][phase].total.add(account.total);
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

std::optional<Energy> scaled_energy(const Gauge& gauge, const Outlay& outlay, double factor) {
  if (!outlay.joules) return std::nullopt;
  return gauge.energy(*outlay.joules * factor, outlay.margin * factor);
}

Cost cost_in(const Profile& profile, const Gauge& gauge, const Outlay& outlay, double passes) {
  Cost cost{outlay.seconds * passes, scaled_energy(gauge, outlay, passes)};
  if (cost.energy && profile.energy && profile.energy->joules > 0) {
    cost.share = cost.energy->joules / profile.energy->joules;
  }
  return cost;
}

void write_rows(Profile& profile, const Gauge& gauge, const std::vector<LayerInfo>& layers,
                const LayerTree& tree, const Accounts& accounts, std::uint64_t passes) {
  const auto factor = static_cast<double>(passes);
  Outlay rest{profile.seconds,
              profile.energy ? std::optional{profile.energy->joules} : std::nullopt};
  profile.layers.clear();
  for (const LayerId id : tree.order) {
    const LayerTree::Node& node = tree.nodes[id];
    const LayerInfo& info = layers[id];
    Layer row{id, node.name, node.short_name, info.type, info.region, node.depth, info.params};
    Outlay whole;
    for (std::size_t phase = 0; phase < 2; ++phase) {
      const Account& account = accounts[id][phase];
      if (!account.ran) continue;
      const Cost self = cost_in(profile, gauge, account.self, factor);
      row.phases[phase] = {
          .calls = account.calls * passes,
          .total = cost_in(profile, gauge, account.total, factor),
          .self_seconds = self.seconds,
          .self_joules = self.energy ? std::optional{self.energy->joules} : std::nullopt};
      rest = rest.less({self.seconds, self.energy ? self.energy->joules : 0});
      whole.add(account.total);
    }
    row.total = cost_in(profile, gauge, whole, factor);
    if (row.phases[0] || row.phases[1]) profile.layers.push_back(std::move(row));
  }
  profile.outside = {{Activity::profiler, cost_in(profile, gauge, rest, 1)}};
}

std::optional<CallCost> call_in_run(const Layer* layer, Phase phase) {
  const PhaseCost cost = layer == nullptr ? PhaseCost{} : layer->in(phase).value_or(PhaseCost{});
  if (cost.calls == 0) return std::nullopt;
  const auto calls = static_cast<double>(cost.calls);
  CallCost call{cost.total.seconds / calls};
  if (const auto& energy = cost.total.energy) {
    call.energy = {energy->joules / calls, energy->low / calls, energy->high / calls};
  }
  return call;
}

void set_beside(Isolation& isolation, const Profile& run) {
  isolation.in_run_source = run.source;
  std::map<std::string_view, const Layer*> by_name;
  for (const Layer& layer : run.layers) by_name[layer.name] = &layer;
  std::size_t found = 0;
  for (IsolatedLayer& row : isolation.layers) {
    const Layer* layer = by_name[row.name];
    row.in_run =
        call_in_run(layer != nullptr && layer->type == row.type ? layer : nullptr, row.phase);
    if (!row.in_run) continue;
    ++found;
    const auto& alone = row.alone.energy;
    if (run.source == isolation.source && row.in_run->energy && alone && alone->joules > 0) {
      row.difference = (row.in_run->energy->joules / alone->joules) - 1;
    }
  }
  if (found == 0) {
    isolation.warnings.emplace_back(
        "The run has none of these layers. Give a report of the same model.");
  } else if (run.source != isolation.source) {
    isolation.warnings.push_back(
        fmt::format("The run's energy is {} and the replays' is {}, so they are not compared.",
                    name_of(run.source), name_of(isolation.source)));
  }
  for (const std::string& warning : run.warnings) {
    if (std::ranges::count(isolation.warnings, warning) > 0) continue;
    isolation.warnings.push_back("In the run: " + warning);
  }
}

std::vector<IsolatedLayer> costs_per_call(const Gauge& gauge, const std::vector<LayerInfo>& layers,
                                          const LayerTree& tree, const Accounts& accounts) {
  std::vector<IsolatedLayer> rows;
  std::map<std::vector<std::optional<std::size_t>>, std::string> first_users;
  for (const LayerId id : tree.order) {
    const LayerTree::Node& node = tree.nodes[id];
    for (std::size_t phase = 0; phase < 2; ++phase) {
      const Account& account = accounts[id][phase];
      if (account.calls == 0) continue;
      const double share = 1 / static_cast<double>(account.calls);
      IsolatedLayer row{node.name,
                        layers[id].type,
                        node.depth,
                        kPhases[phase],
                        {account.total.seconds * share, scaled_energy(gauge, account.total, share)},
                        account.total.settled};
      const auto [first, is_new] = first_users.try_emplace(account.replays, node.name);
      if (!is_new && account.replays.front()) row.same_as = first->second;
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

void note_doubts(const std::vector<Outlay>& replays, Isolation& isolation) {
  const auto unknown =
      std::ranges::count_if(replays, [](const Outlay& one) { return !one.joules; });
  const auto unsettled = std::ranges::count(replays, false, &Outlay::settled) - unknown;
  if (isolation.source != Source::none && unknown > 0) {
    isolation.warnings.push_back(
        fmt::format("{} of {} replays saw too few updates of the sensor, so their energy is "
                    "unknown. Raise max_seconds.",
                    unknown, replays.size()));
  }
  if (isolation.source == Source::estimated) {
    isolation.warnings.emplace_back(
        "There is no sensor to settle: the energy is an estimate, which tells layers apart only by "
        "their CPU time.");
  } else if (unsettled > 0) {
    isolation.warnings.push_back(
        fmt::format("{} of {} replays did not settle in time, so their intervals are wider. Raise "
                    "max_seconds, or use a quieter machine.",
                    unsettled, replays.size()));
  }
}

}  // namespace

Isolation isolate(Profile& profile, const Gauge& gauge, const std::vector<LayerInfo>& layers,
                  const std::vector<ReplayedCall>& calls, const std::vector<Replay>& replays,
                  const Profile* in_run) {
  check_calls(calls, layers.size(), replays.size());
  std::vector<Outlay> outlays;
  std::vector<double> replayed_calls;
  for (const Replay& replay : replays) {
    const Steady steady = gauge.judge(replay.stretch);
    Outlay outlay = outlay_of(steady);
    if (replay.baseline) {
      const Outlay loop = outlay_of(gauge.judge(*replay.baseline));
      outlay = outlay.less(loop);
      outlay.add({.margin = loop.margin, .settled = loop.settled});
    }
    outlays.push_back(outlay);
    replayed_calls.push_back(steady.calls);
  }

  const LayerTree tree{layers};
  Accounts accounts(layers.size());
  for (std::size_t phase = 0; phase < 2; ++phase) {
    book_calls(calls, outlays, phase, accounts);
    sum_up_the_tree(tree, phase, accounts);
  }
  Isolation isolation{.source = profile.source,
                      .method = profile.method,
                      .passes = passes_covered(calls, replayed_calls),
                      .layers = costs_per_call(gauge, layers, tree, accounts),
                      .warnings = gauge.warnings()};
  note_doubts(outlays, isolation);
  if (in_run != nullptr) set_beside(isolation, *in_run);

  write_rows(profile, gauge, layers, tree, accounts, isolation.passes);
  profile.method += fmt::format(
      " Each layer was replayed alone. The rows are {} passes' worth of the replays, and the rest "
      "is the profiler's.",
      isolation.passes);
  profile.steps = {.source = "none"};
  profile.advice.clear();
  profile.warnings = isolation.warnings;
  return isolation;
}

}  // namespace layerwatt
