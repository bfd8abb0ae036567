#include "count/observed.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "analysis/layer_tree.hpp"
#include "count/rates.hpp"

namespace layerwatt::count {
namespace {

constexpr int kObservedVersion = 1;

std::optional<ObservedWork> decode_observed(const std::string& text) try {
  const auto stored = nlohmann::json::parse(text);
  if (stored.at("version") != kObservedVersion) return std::nullopt;
  ObservedWork work{.launch_times = stored.at("launch_times")};
  for (const auto& row : stored.at("sites")) {
    Work& site = work.sites[row.at(0)] = {row.at(1), row.at(2)};
    if (row.size() > 3) site.complete = row.at(3).get<bool>();
  }
  for (const auto& row : stored.at("operators")) {
    const auto name = row.at(1).get<std::string>();
    work.operators[{row.at(0).get<LayerId>(), name}] = {name, row.at(2), row.at(3)};
  }
  return work;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

/// What the children that ran add up to.
struct FromChildren {
  Work work;
  bool ran = false;
  bool known = true;
};

void fill_observed_work(const ObservedWork& stored, const LayerTree& tree, Phase phase,
                        std::vector<Layer>& rows) {
  std::map<LayerId, FromChildren> sums;
  for (std::size_t index = rows.size(); index-- > 0;) {  // Children come first.
    Layer& row = rows[index];
    std::optional<PhaseCost>& cost = row.phases[static_cast<std::size_t>(phase)];
    if (!cost) continue;
    auto [work, ran, known] = sums[row.id];
    if (const auto own = stored.sites.find(Site{row.id, phase}.index());
        own != stored.sites.end()) {
      work.add(own->second);
    } else if (!ran) {
      known = false;
    }
    FromChildren& above = sums[tree.nodes[row.id].parent];
    above.work.add(work);
    above.ran = true;
    above.known = above.known && known;
    if (!known) continue;
    if (!stored.launch_times) set_rates(work, cost->total);
    cost->work = work;
  }
}

Operations observed_operations(const ObservedWork& stored, const std::vector<Layer>& rows) {
  std::map<std::string, Operator> by_name;
  std::map<LayerId, std::vector<Operator>> by_layer;
  for (const auto& [key, one] : stored.operators) {
    Operator& sum = by_name[one.name];
    sum = {one.name, sum.calls + one.calls, sum.self_seconds + one.self_seconds};
    by_layer[key.first].push_back(one);
  }
  const auto costliest_first = [](std::vector<Operator> operators) {
    std::ranges::sort(operators, std::greater{}, &Operator::self_seconds);
    return operators;
  };
  Operations operations{.framework = "pytorch"};
  for (const auto& [name, sum] : by_name) operations.operators.push_back(sum);
  operations.operators = costliest_first(std::move(operations.operators));
  for (const Layer& row : rows) {
    if (!by_layer.contains(row.id)) continue;
    operations.by_layer.push_back({row.name, costliest_first(by_layer[row.id])});
  }
  return operations;
}

}  // namespace

std::string encode(const ObservedWork& work) {
  using nlohmann::json;
  json stored{{"version", kObservedVersion},
              {"launch_times", work.launch_times},
              {"sites", json::array()},
              {"operators", json::array()}};
  for (const auto& [site, one] : work.sites) {
    stored["sites"].push_back({site, one.macs, one.elementwise, one.complete != false});
  }
  for (const auto& [key, one] : work.operators) {
    stored["operators"].push_back({key.first, key.second, one.calls, one.self_seconds});
  }
  return stored.dump(-1, ' ', true, json::error_handler_t::replace);
}

void add_observed(const Run& run, Profile& profile) {
  const std::vector<std::string> texts = run.attachments(kObservedAttachment);
  if (texts.empty()) return;
  const std::optional<ObservedWork> stored = decode_observed(texts.back());
  if (!stored) {
    const std::string warning =
        "MACs and operators are unknown: their record is damaged, or needs a newer layerwatt.";
    if (std::ranges::count(profile.warnings, warning) == 0) profile.warnings.push_back(warning);
    return;
  }
  const LayerTree tree{run.info().layers};
  for (const Phase phase : kPhases) fill_observed_work(*stored, tree, phase, profile.layers);
  if (!stored->operators.empty()) profile.operations = observed_operations(*stored, profile.layers);
}

}  // namespace layerwatt::count
