#include "profile/groups.hpp"

#include <algorithm>
#include <map>

#include "advice/noise.hpp"
#include "base/statistics.hpp"
#include "schema/selection.hpp"

namespace layerwatt {
namespace {

constexpr double kWrappedShare = 0.95;  // Of a wrapper's time, that its only child has.
constexpr double kOddRatio = 1.5;
constexpr std::size_t kFewestForOdd = 3;

using Members = std::map<std::string_view, std::vector<const Layer*>>;

Members members_by(std::span<const Layer> layers, std::string Layer::* key) {
  Members members;
  for (const Layer& layer : layers) members[layer.*key].push_back(&layer);
  return members;
}

/// Gives each group its number of members, and their mean scale, which is 1 unless it was sampled.
void describe_groups(std::span<Layer> groups, Members& members) {
  for (Layer& group : groups) {
    double seconds = 0;
    double scaled = 0;
    for (const Layer* member : members[group.name]) {
      seconds += member->total.seconds;
      scaled += member->total.seconds * member->scale;
    }
    group.members = members[group.name].size();
    group.scale = seconds > 0 ? scaled / seconds : 1;
    group.scale_shares();
  }
}

/// A layer's seconds as if its first call had been like the rest, and their margin.
std::pair<double, double> settled_seconds(const Layer& layer) {
  double seconds = 0;
  double margin = 0;
  for (const auto& phase : layer.phases) {
    if (!phase) continue;
    const auto& mean = phase->call_mean_seconds;
    seconds += mean ? *mean * static_cast<double>(phase->calls) : phase->total.seconds;
    margin += seconds_margin(*phase).value_or(phase->total.seconds);
  }
  return {seconds, margin};
}

std::optional<OddMember> find_odd(std::span<const Layer* const> members) {
  if (members.size() < kFewestForOdd) return std::nullopt;
  std::vector<double> all;
  for (const Layer* member : members) all.push_back(settled_seconds(*member).first);
  const double usual = median(all);
  std::optional<OddMember> odd;
  double furthest = kOddRatio;
  for (const Layer* member : members) {
    const auto [seconds, margin] = settled_seconds(*member);
    if (usual <= 0 || seconds <= 0) continue;
    const double distance = std::max((seconds - margin) / usual, usual / (seconds + margin));
    if (distance <= furthest) continue;
    furthest = distance;
    odd = {member->name, seconds / usual};
  }
  return odd;
}

/// Gives the wrapper's row the label and the calls of what it wraps.
void absorb(Layer& wrapper, const Layer& inner) {
  if (wrapper.depth == 0) return;  // A model keeps its own name.
  wrapper.name = inner.name;
  wrapper.short_name += "." + inner.short_name;
  wrapper.type = inner.type;
  wrapper.region = inner.region;
  wrapper.members = inner.members;
  if (inner.odd) wrapper.odd = inner.odd;
  for (std::size_t phase = 0; phase < kPhases.size(); ++phase) {
    auto& cost = wrapper.phases[phase];
    if (!cost || !inner.phases[phase]) continue;
    cost->calls = inner.phases[phase]->calls;
    cost->call_stddev_seconds = inner.phases[phase]->call_stddev_seconds;
  }
}

std::vector<Layer> outline_of(std::span<const Layer> roles) {
  const LayerTree tree = tree_of(roles);
  std::vector<std::size_t> children(roles.size());
  tree.roll_up([&](LayerId parent, LayerId /*child*/) { ++children[parent]; });
  std::vector<Layer> outline;
  std::vector<std::size_t> place_of(roles.size());
  for (LayerId id = 0; id < roles.size(); ++id) {
    const Layer& role = roles[id];
    const LayerId parent = tree.nodes[id].parent;
    if (parent != kNoLayer && children[parent] == 1) {
      Layer& wrapper = outline[place_of[parent]];
      const bool is_lost =
          wrapper.depth == 0 && (children[id] == 0 || role.members > wrapper.members);
      if (!is_lost && role.total.seconds >= kWrappedShare * wrapper.total.seconds) {
        absorb(wrapper, role);
        place_of[id] = place_of[parent];
        continue;
      }
    }
    place_of[id] = outline.size();
    outline.push_back(role);
    outline.back().depth = parent == kNoLayer ? 0 : outline[place_of[parent]].depth + 1;
  }
  return outline;
}

}  // namespace

void GroupBuilder::add(const CostTable& table, const Folding& roles) {
  roles_.add(roles.fold(table, table.sites));
  types_.add(fold_by_type(table).fold(table, table.sites));
  for (std::size_t stage = 0; stage < generation_.size(); ++stage) {
    if (table.generation[stage].empty()) continue;
    generation_[stage].add(roles.fold(table, table.generation[stage]));
  }
}

void GroupBuilder::finish(const Totals& totals, ProfileDraft& profile) && {
  auto& [by_role, by_type, outline] = profile.groups;
  Members of_role = members_by(profile.layers, &Layer::role);
  Members of_type = members_by(profile.layers, &Layer::type);
  by_role = std::move(roles_).finish(totals);
  describe_groups(by_role, of_role);
  for (Layer& role : by_role) {
    // Layers that only share a type, as in "*:Linear", are not meant to be equal.
    const std::size_t star = role.short_name.find('*');
    if (star != std::string::npos && !role.short_name.substr(star).starts_with("*:")) {
      role.odd = find_odd(of_role[role.name]);
    }
  }
  outline = outline_of(by_role);
  by_type = std::move(types_).finish(totals);
  describe_groups(by_type, of_type);
  std::ranges::stable_sort(by_type, std::greater{}, weight_of);

  profile.generation = {
      profile.first_token_seconds.percentiles(), profile.token_seconds.percentiles(),
      std::move(generation_[0]).finish(totals), std::move(generation_[1]).finish(totals)};
  describe_groups(profile.generation.prefill, of_role);
  describe_groups(profile.generation.decode, of_role);
}

}  // namespace layerwatt
