#include "profile/roles.hpp"

#include <cmath>
#include <map>
#include <string_view>
#include <tuple>

#include "base/statistics.hpp"

namespace layerwatt {
namespace {

// How many siblings of one type it takes to make a role of them.
constexpr std::size_t kFewestInList = 2;  // "0", "1", where the list holds nothing else.
constexpr std::size_t kFewestAmong = 3;   // The same among other types, and models.
constexpr std::size_t kFewestByStem = 5;  // "block1", "block2". Fewer are stages, or `fc1`, `fc2`.

/// The name without its final digits, or nothing if it has none.
std::optional<std::string_view> stem_of(std::string_view name) {
  const std::size_t length = name.find_last_not_of("0123456789") + 1;
  return length < name.size() ? std::optional{name.substr(0, length)} : std::nullopt;
}

/// A trace numbers all the modules of a type, as in "Linear_17".
bool is_numbered_type(std::string_view stem, const std::string& type) { return stem == type + "_"; }

struct RoleName {
  std::string key;  ///< Equal for the members of a role, among the children of one role.
  std::string shown;
};

class RoleFinder {
 public:
  explicit RoleFinder(const CostTable& table)
      : table_{&table}, children_(table.layers.size()), names_(table.layers.size()) {
    std::vector<LayerId> roots;
    for (const LayerId id : table.tree.order) {
      const LayerId parent = table.tree.nodes[id].parent;
      (parent == kNoLayer ? roots : children_[parent]).push_back(id);
    }
    name_roots(roots);
    for (const std::vector<LayerId>& siblings : children_) name_siblings(siblings);
  }

  [[nodiscard]] const RoleName& name(LayerId id) const { return names_[id]; }

 private:
  [[nodiscard]] const std::string& type(LayerId id) const { return table_->layers[id].type; }
  [[nodiscard]] const std::string& own_name(LayerId id) const {
    return table_->tree.nodes[id].short_name;
  }

  void name_roots(std::span<const LayerId> roots) {
    std::map<std::string_view, std::size_t> counts;
    for (const LayerId id : roots) ++counts[type(id)];
    for (const LayerId id : roots) {
      const bool folds = !own_name(id).empty() && counts[type(id)] >= kFewestAmong;
      const std::string name = folds ? type(id) + "*" : own_name(id);
      names_[id] = {name, name};
    }
  }

  void name_siblings(std::span<const LayerId> siblings) {
    std::map<std::string_view, std::size_t> by_stem;
    std::map<std::pair<std::string_view, std::string_view>, std::size_t> by_kind;
    for (const LayerId id : siblings) {
      if (const auto stem = stem_of(own_name(id))) {
        ++by_stem[*stem];
        ++by_kind[{*stem, type(id)}];
      }
    }
    std::map<std::string_view, std::size_t> ordinals;
    for (const LayerId id : siblings) {
      names_[id] = {own_name(id), own_name(id)};
      const auto stem = stem_of(own_name(id));
      if (!stem) continue;
      const std::size_t alike = by_kind[{*stem, type(id)}];
      const bool is_all = alike == by_stem[*stem];
      if (alike >= fewest(id, *stem, is_all)) {
        const std::string name = std::string{*stem} + (is_all ? "*" : "*:" + type(id));
        names_[id] = {name, name};
      } else if (is_numbered_type(*stem, type(id))) {
        names_[id].key = type(id) + "\n" + std::to_string(ordinals[*stem]++);
      }
    }
  }

  [[nodiscard]] std::size_t fewest(LayerId id, std::string_view stem, bool is_all) const {
    if (stem.empty()) return is_all ? kFewestInList : kFewestAmong;
    const bool is_block = !children_[id].empty() && is_numbered_type(stem, type(id));
    return is_block ? kFewestInList : kFewestByStem;
  }

  const CostTable* table_;
  std::vector<std::vector<LayerId>> children_;
  std::vector<RoleName> names_;
};

/// The spread of a cost's seconds over all its calls.
std::optional<double> spread_of(const SelfCost& cost) {
  if (cost.calls == 0) return 0;
  if (!cost.call_stddev_seconds) return std::nullopt;
  return *cost.call_stddev_seconds * std::sqrt(static_cast<double>(cost.calls));
}

/// Members run one after another on the same host, so their spreads are taken to add up.
void add_member(SelfCost& sum, const SelfCost& member) {
  const std::optional<double> spread = add_known(spread_of(sum), spread_of(member));
  sum.add_child(member);
  sum.on_device = sum.on_device || member.on_device;
  sum.calls += member.calls;
  sum.top_level += member.top_level;
  sum.call_stddev_seconds.reset();
  if (spread && sum.calls > 0) {
    sum.call_stddev_seconds = *spread / std::sqrt(static_cast<double>(sum.calls));
  }
}

}  // namespace

CostTable Folding::fold(const CostTable& table, std::span<const SelfCost> sites) const {
  CostTable folded{groups};
  folded.tree.nodes = nodes;
  folded.energy = table.energy;
  folded.devices_timed = table.devices_timed;
  for (LayerId group = 0; group < groups.size(); ++group) {
    for (const Phase phase : kPhases) folded.at({group, phase}).work = Work{.bytes = 0};
  }
  for (LayerId id = 0; id < group_of.size(); ++id) {
    const LayerId group = group_of[id];
    for (const Phase phase : kPhases) {
      add_member(folded.at({group, phase}), sites[Site{id, phase}.index()]);
    }
    for (const auto figure : kMemoryFigures) {
      accumulate(folded.memory[group].*figure, table.memory[id].*figure);
    }
    if (const auto peak = table.peak_device_bytes.find(id); peak != table.peak_device_bytes.end()) {
      folded.peak_device_bytes[group] = std::max(folded.peak_device_bytes[group], peak->second);
    }
  }
  return folded;
}

std::vector<std::string> Folding::names() const {
  std::vector<std::string> all;
  all.reserve(group_of.size());
  for (const LayerId group : group_of) all.push_back(nodes[group].name);
  return all;
}

Folding fold_by_role(const CostTable& table) {
  const RoleFinder finder{table};
  Folding folding{std::vector<LayerId>(table.layers.size())};
  std::map<std::pair<LayerId, std::string_view>, LayerId> known;
  for (const LayerId id : table.tree.order) {
    const LayerTree::Node& node = table.tree.nodes[id];
    const LayerId parent = node.parent == kNoLayer ? kNoLayer : folding.group_of[node.parent];
    const auto& [key, shown] = finder.name(id);
    const auto [entry, is_new] =
        known.try_emplace({parent, key}, static_cast<LayerId>(folding.groups.size()));
    folding.group_of[id] = entry->second;
    const LayerInfo& layer = table.layers[id];
    if (!is_new) {
      accumulate(folding.groups[entry->second].params, layer.params);
      continue;
    }
    const bool has_prefix = parent != kNoLayer && !folding.nodes[parent].name.empty();
    std::string name = has_prefix ? folding.nodes[parent].name + "." + shown : shown;
    folding.nodes.push_back({parent, node.depth, std::move(name), shown});
    folding.groups.push_back({parent, shown, layer.type, layer.params, layer.region});
  }
  return folding;
}

Folding fold_by_type(const CostTable& table) {
  Folding folding{std::vector<LayerId>(table.layers.size())};
  std::map<std::string_view, LayerId> known;
  for (const LayerId id : table.tree.order) {
    const std::string& type = table.layers[id].type;
    const auto [entry, is_new] =
        known.try_emplace(type, static_cast<LayerId>(folding.groups.size()));
    folding.group_of[id] = entry->second;
    if (!is_new) continue;
    folding.nodes.push_back({kNoLayer, 0, type, type});
    folding.groups.push_back({.name = type, .type = type});
  }
  return folding;
}

}  // namespace layerwatt
