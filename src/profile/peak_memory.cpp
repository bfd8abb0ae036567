#include "profile/peak_memory.hpp"

#include <algorithm>
#include <map>

namespace layerwatt {
namespace {

MemoryPoint point_of(const CostTable& table, const MemoryLevel& level) {
  const Site site = level.site;
  if (!site.exists_among(table.layers.size())) return {.bytes = level.bytes};
  if (!site.is_layer()) return {std::nullopt, kActivityNames[site.layer()], level.bytes};
  return {table.tree.nodes[site.layer()].name, name_of(site.phase()), level.bytes};
}

/// A device's allocator tells only its total. So the bytes that are known to be held are taken from
/// it in turn, and the rest are temporaries.
std::vector<Holding> estimate_holdings(const CostTable& table, const MemoryLevel& peak) {
  std::vector<Holding> holdings;
  std::uint64_t left = peak.bytes;
  const auto take = [&](HolderKind kind, Site site, std::uint64_t bytes) {
    holdings.push_back({kind, site, std::min(bytes, left)});
    left -= holdings.back().bytes;
  };
  const auto take_from_models = [&](HolderKind kind,
                                    std::optional<std::uint64_t> Memory::* figure) {
    for (const LayerId id : table.tree.order) {
      if (table.tree.nodes[id].depth == 0) take(kind, {}, (table.memory[id].*figure).value_or(0));
    }
  };
  take_from_models(HolderKind::weights, &Memory::parameters);
  take_from_models(HolderKind::optimizer, &Memory::optimizer);
  std::vector<std::uint64_t> saved;
  saved.reserve(table.memory.size());
  for (const Memory& memory : table.memory) saved.push_back(memory.saved.value_or(0));
  table.tree.roll_up([&](LayerId parent, LayerId child) {
    saved[parent] -= std::min(saved[parent], table.memory[child].saved.value_or(0));
  });
  for (const LayerId id : table.tree.order) {
    take(HolderKind::activations, {id, Phase::forward}, saved[id]);
  }
  const bool is_forward = peak.site.is_layer() && peak.site.phase() == Phase::forward;
  if (!is_forward && table.at(Activity::optimizer).seconds > 0) {
    take_from_models(HolderKind::gradients, &Memory::gradients);
  }
  take(HolderKind::temporaries, {}, left);
  return holdings;
}

std::string owner_name(const CostTable& table, const Folding& roles, const Holding& holding) {
  const Site site = holding.site;
  if (holding.kind != HolderKind::activations || !site.exists_among(table.layers.size())) {
    return std::string{name_of(holding.kind)};
  }
  return site.is_layer() ? roles.nodes[roles.group_of[site.layer()]].name
                         : std::string{kActivityNames[site.layer()]};
}

}  // namespace

std::optional<PeakMemory> peak_memory_of(const CostTable& table, const Folding& roles) {
  PeakMemory memory;
  std::vector<Holding> holdings;
  if (table.device_peak) {
    memory.peak = point_of(table, *table.device_peak);
    if (!memory.peak.layer) memory.peak.phase = {};
    memory.on_device = true;
    holdings = estimate_holdings(table, *table.device_peak);
  } else if (table.held) {
    memory.peak = point_of(table, table.held->peak);
    holdings = table.held->holdings;
    for (const MemoryLevel& level : table.held->curve) {
      memory.curve.push_back(point_of(table, level));
    }
    if (table.held->recomputed_bytes > 0) memory.recomputed_bytes = table.held->recomputed_bytes;
  } else {
    return std::nullopt;
  }
  std::map<std::pair<HolderKind, std::string>, std::uint64_t> sums;
  for (const Holding& holding : holdings) {
    if (holding.bytes > 0) sums[{holding.kind, owner_name(table, roles, holding)}] += holding.bytes;
    memory.by_kind[static_cast<std::size_t>(holding.kind)] += holding.bytes;
  }
  for (const auto& [key, bytes] : sums) memory.owners.push_back({key.second, key.first, bytes});
  std::ranges::stable_sort(memory.owners, std::greater{}, &MemoryOwner::bytes);
  return memory;
}

}  // namespace layerwatt
