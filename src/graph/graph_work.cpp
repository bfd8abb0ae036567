#include "graph/graph_work.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "count/checked.hpp"
#include "trace/owners.hpp"

namespace layerwatt::graph {
namespace {

constexpr std::string_view kGraphAttachment = "graph";
constexpr int kGraphVersion = 1;

/// "model/dense/" of "model/dense/MatMul".
std::string scope_of(std::string_view path) {
  return std::string{path.substr(0, path.rfind('/') + 1)};
}

/// The scope around a scope, which is empty at the top.
std::string outer_scope(std::string_view scope) {
  return scope_of(scope.substr(0, scope.size() - 1));
}

using ScopeSites = std::map<std::string, Site>;

/// The owner of every scope and of those around it. They are put in a trace to find out, so that
/// an operator's work goes to the same layer as its time.
ScopeSites find_sites(const GraphWork& work, std::span<const LayerInfo> layers) {
  ScopeSites sites{{"", Site{}}};
  const auto list = [&](std::string scope) {
    while (sites.try_emplace(scope).second) scope = outer_scope(scope);
  };
  for (const auto& entry : work.scopes) list(entry.first);
  Trace trace{.names = {""}};
  TraceEvents& events = trace.processes.emplace_back().tracks.emplace_back().events;
  for (const auto& entry : sites) {
    const auto name = static_cast<NameId>(trace.names.size());
    trace.names.push_back(work.renamed(entry.first));
    events.push_back({.begin = name, .length = 1, .scope = name, .role = TraceRole::operation});
  }
  const trace::Owners owners = trace::owners_by_scopes(trace, layers);
  auto found = owners.sites.front().front().begin();
  for (auto& entry : sites) entry.second = *found++;
  return sites;
}

std::optional<GraphWork> decode_graph(const std::string& text) try {
  const auto stored = nlohmann::json::parse(text);
  if (stored.at("version") != kGraphVersion) return std::nullopt;
  GraphWork work;
  for (const auto& row : stored.at("scopes")) {
    work.scopes[row.at(0).get<std::string>()].work = {.macs = row.at(1).get<double>(),
                                                      .elementwise = row.at(2).get<double>(),
                                                      .complete = row.at(3).get<bool>(),
                                                      .estimated = row.at(4).get<bool>()};
  }
  stored.at("params").get_to(work.params);
  stored.at("uncounted").get_to(work.uncounted);
  stored.at("layer_names").get_to(work.layer_names);
  return work;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

/// Only those in a layer count: a data pipeline or an optimizer has no MACs in a report.
std::vector<std::string> uncounted_in_layers(const GraphWork& work, const ScopeSites& sites) {
  std::set<std::string> names;
  for (const auto& [scope, types] : work.uncounted) {
    const auto site = sites.find(scope);
    if (site != sites.end() && site->second.is_layer()) names.insert(types.begin(), types.end());
  }
  return {names.begin(), names.end()};
}

std::optional<std::uint64_t> params_under(const GraphWork& work, const std::string& scope) {
  std::optional<std::uint64_t> sum;
  for (auto one = work.params.lower_bound(scope);
       one != work.params.end() && one->first.starts_with(scope); ++one) {
    sum = sum.value_or(0) + one->second;
  }
  return sum;
}

/// The paths of Flax's weights leave out the model's own scope, and the method that Flax adds to a
/// scope, as in "block.encode". A scope with no weights of its name may still use some, so its
/// parameters stay unknown.
void fill_params(const GraphWork& work, CostTable& table) {
  std::vector<std::string> scopes(table.layers.size());
  for (const LayerId id : table.tree.order) {
    const LayerId parent = table.tree.nodes[id].parent;
    LayerInfo& layer = table.layers[id];
    if (parent == kNoLayer) {
      layer.params = params_under(work, "");
      continue;
    }
    scopes[id] = scopes[parent] + layer.name + '/';
    if (!params_under(work, scopes[id])) {
      scopes[id] = scopes[parent] + layer.name.substr(0, layer.name.rfind('.')) + '/';
    }
    layer.params = params_under(work, scopes[id]);
    const bool may_be_model = table.tree.nodes[parent].parent == kNoLayer && !layer.params;
    if (may_be_model && table.layers[parent].name.empty()) scopes[id].clear();
  }
}

/// A scope is a call of its layer if the scope around it belongs to another.
void count_layer_calls(const GraphWork& work, const ScopeSites& sites, Counts& counts) {
  std::map<std::string, double> runs;  // The fewest of any operator inside, which is in no loop.
  for (const auto& [inner, one] : work.scopes) {
    for (std::string scope = inner; !scope.empty(); scope = outer_scope(scope)) {
      double& fewest = runs.try_emplace(scope, one.runs).first->second;
      fewest = std::min(fewest, one.runs);
    }
  }
  for (const auto& [scope, times] : runs) {
    const Site site = sites.at(scope);
    if (site.is_layer() && site.phase() == Phase::forward && sites.at(outer_scope(scope)) != site) {
      counts.layers[site.layer()].calls += static_cast<std::uint64_t>(times);
    }
  }
}

std::uint64_t whole_count(double amount) {
  return amount < 0x1p64 ? static_cast<std::uint64_t>(std::round(amount)) : UINT64_MAX;
}

}  // namespace

void GraphWork::add(std::string_view path, std::string_view type, std::optional<WorkCount> work,
                    std::optional<double> known_runs) {
  if (!known_runs && work && work->macs == 0) return;
  if (!known_runs) work.reset();
  const double runs = known_runs.value_or(1);
  const std::string name = scope_of(path);
  Scope& scope = scopes[name];
  scope.runs = std::max(scope.runs, runs);
  const WorkCount each = work.value_or(WorkCount{});
  scope.work.add({.macs = runs * static_cast<double>(each.macs),
                  .elementwise = runs * static_cast<double>(each.elementwise),
                  .complete = work.has_value(),
                  .estimated = each.estimated && each.macs > 0});
  if (work) return;
  std::vector<std::string>& types = uncounted[name];
  if (std::ranges::find(types, type) == types.end()) types.emplace_back(type);
}

void GraphWork::add_weight(std::string_view path, std::uint64_t elements) {
  params[scope_of(path)] += elements;
}

std::string GraphWork::renamed(std::string_view path) const {
  std::string result;
  std::size_t outer = 0;
  std::size_t begin = 0;
  for (std::size_t end = path.find('/'); end != std::string_view::npos;
       end = path.find('/', begin)) {
    const std::string_view scope = path.substr(begin, end - begin);
    auto found = layer_names.find(path.substr(outer, end - outer));
    if (found == layer_names.end()) found = layer_names.find(scope);
    result.append(found == layer_names.end() ? scope : found->second) += '/';
    outer = std::exchange(begin, end + 1);
  }
  return result.append(path.substr(begin));
}

std::string GraphWork::encode() const {
  using nlohmann::json;
  json stored{{"version", kGraphVersion},
              {"scopes", json::array()},
              {"params", params},
              {"uncounted", uncounted},
              {"layer_names", layer_names}};
  for (const auto& [name, scope] : scopes) {
    const Work& work = scope.work;
    stored["scopes"].push_back(
        {name, work.macs, work.elementwise, work.complete != false, work.estimated});
  }
  return stored.dump(-1, ' ', true, json::error_handler_t::replace);
}

void rename_scopes(const Run& run, Trace& trace) {
  const std::vector<std::string> texts = run.attachments(kGraphAttachment);
  const std::optional<GraphWork> work = texts.empty() ? std::nullopt : decode_graph(texts.back());
  if (!work || work->layer_names.empty()) return;
  for (std::string& name : trace.names) name = work->renamed(name);
}

void add_graph_work(const Run& run, ProcessCosts& costs) {
  const std::vector<std::string> texts = run.attachments(kGraphAttachment);
  CostTable& table = costs.table;
  if (texts.empty() || table.tree.order.empty()) return;
  Diagnostics& warnings = costs.summary.warnings;
  const std::optional<GraphWork> work = decode_graph(texts.back());
  if (!work) {
    warnings.push_back({Code::counts_damaged});
    return;
  }
  const ScopeSites sites = find_sites(*work, table.layers);
  if (!work->params.empty()) fill_params(*work, table);
  if (work->scopes.empty()) return;

  for (SelfCost& site : table.sites) site.work = Work{.complete = true};
  bool estimated = false;
  for (const auto& [name, scope] : work->scopes) {
    const Site site = sites.at(name);
    if (!site.is_layer()) continue;
    accumulate_work(table.at(site).work, scope.work);
    estimated = estimated || scope.work.estimated;
  }
  if (estimated) warnings.push_back({Code::macs_graph_estimated});
  if (const auto names = uncounted_in_layers(*work, sites); !names.empty()) {
    warnings.push_back(
        {Code::macs_graph_uncounted, printable(fmt::format("{}", fmt::join(names, ", ")))});
  }
}

Counts count_graph(const GraphWork& work, std::span<const LayerInfo> layers,
                   std::span<const Memory> memory, bool backward) {
  const ScopeSites sites = find_sites(work, layers);
  const LayerTree tree{layers};
  Counts counts{{}, backward, uncounted_in_layers(work, sites)};
  for (LayerId id = 0; id < layers.size(); ++id) {
    counts.layers.push_back({.name = tree.nodes[id].name,
                             .short_name = tree.nodes[id].short_name,
                             .type = layers[id].type,
                             .depth = tree.nodes[id].depth,
                             .params = layers[id].params.value_or(0),
                             .memory = memory[id]});
  }
  count_layer_calls(work, sites, counts);
  for (const auto& [name, scope] : work.scopes) {
    const Site site = sites.at(name);
    if (!site.is_layer()) continue;
    CountedLayer& layer = counts.layers[site.layer()];
    const auto phase = static_cast<std::size_t>(site.phase());
    count::add_to(layer.self[phase],
                  {whole_count(scope.work.macs), whole_count(scope.work.elementwise)});
    layer.total[phase] = layer.self[phase];
    layer.complete = layer.complete && scope.work.complete != false;
  }
  tree.roll_up([&](LayerId parent, LayerId child) {
    CountedLayer& sum = counts.layers[parent];
    const CountedLayer& part = counts.layers[child];
    sum.complete = sum.complete && part.complete;
    for (std::size_t phase = 0; phase < kPhases.size(); ++phase) {
      count::add_to(sum.total[phase], part.total[phase]);
    }
  });
  return counts;
}

}  // namespace layerwatt::graph
