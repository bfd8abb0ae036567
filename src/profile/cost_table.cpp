#include "profile/cost_table.hpp"

#include <utility>

#include "base/statistics.hpp"

namespace layerwatt {

void SelfCost::add_child(const SelfCost& child) {
  ran = ran || child.ran;
  seconds += child.seconds;
  host_seconds += child.host_seconds;
  energy.add(child.energy);
  joules_outside_steps += child.joules_outside_steps;
  accumulate_work(work, child.work);
}

CostTable::CostTable(std::vector<LayerInfo> all_layers)
    : layers{std::move(all_layers)},
      tree{layers},
      sites(Site::count(layers.size())),
      memory(layers.size()) {}

std::vector<bool> CostTable::sites_with_rows() const {
  std::vector<bool> rows(sites.size());
  for (std::size_t site = 0; site < sites.size(); ++site) rows[site] = sites[site].ran;
  tree.roll_up_sites(
      [&](std::size_t parent, std::size_t child) { rows[parent] = rows[parent] || rows[child]; });
  return rows;
}

void CostTable::inherit_call_bytes() {
  const std::vector<Memory> own = memory;
  tree.roll_up([&](LayerId parent, LayerId child) {
    for (const auto figure : {&Memory::outputs, &Memory::saved}) {
      if (!(own[parent].*figure)) accumulate(memory[parent].*figure, memory[child].*figure);
    }
  });
}

}  // namespace layerwatt
