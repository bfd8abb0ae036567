#include "energy/regions.hpp"

#include <algorithm>
#include <map>

#include "energy/segment_energy.hpp"
#include "energy/series.hpp"
#include "timeline/device_view.hpp"

namespace layerwatt {
namespace {

struct RegionEdge {
  Nanos time;
  std::size_t region;
  int change;  ///< 1 as it opens, and -1 as it closes.
};

/// Regions of one name that overlap, as on several threads, count that stretch once.
void add_region_energy(const Run& run, const PowerModel& model, std::span<const RegionEdge> edges,
                       std::vector<RegionCost>& costs) {
  SegmentEnergy energy{run, model};
  SegmentCursor segments{run};
  std::map<std::size_t, int> open;
  for (std::size_t i = 0; i + 1 < edges.size(); ++i) {
    open[edges[i].region] += edges[i].change;
    if (open[edges[i].region] == 0) open.erase(edges[i].region);
    const TimeRange range{edges[i].time, edges[i + 1].time};
    std::optional<double> joules = 0;
    segments.visit(range.end, range.end, [&](Segment segment) {
      segment.range = {std::max(segment.range.begin, range.begin),
                       std::min(segment.range.end, range.end)};
      if (!open.empty() && segment.range.length() > 0) {
        joules = add_known(joules, energy.joules(segment));
      }
    });
    for (const auto& [region, count] : open) {
      costs[region].joules = add_known(costs[region].joules, joules);
    }
  }
}

}  // namespace

std::vector<RegionCost> region_costs(const Run& run, std::span<const PowerModel> models) {
  const TimeRange whole = run.info().range;
  std::vector<RegionCost> costs;
  std::map<std::string, std::size_t> places;
  std::vector<RegionEdge> edges;
  for (std::size_t batch = 0; batch < run.region_batches(); ++batch) {
    for (const Region& region : run.regions(batch)) {
      const auto [place, fresh] = places.try_emplace(region.name, costs.size());
      if (fresh) {
        costs.push_back(
            {.name = region.name, .joules = models.empty() ? std::nullopt : std::optional{0.0}});
      }
      RegionCost& cost = costs[place->second];
      const TimeRange range{std::clamp(region.range.begin, whole.begin, whole.end),
                            std::clamp(region.range.end, whole.begin, whole.end)};
      ++cost.calls;
      cost.seconds += to_seconds(range.length());
      if (region.tokens > 0) cost.tokens = cost.tokens.value_or(0) + region.tokens;
      edges.insert(edges.end(), {{range.begin, place->second, 1}, {range.end, place->second, -1}});
    }
  }
  if (edges.empty()) return costs;
  std::ranges::stable_sort(edges, {}, &RegionEdge::time);
  const Timelines timelines{run};
  for (const PowerModel& model : models) {
    add_region_energy(timelines.of(model.sensor.device), model, edges, costs);
  }
  for (RegionCost& cost : costs) {
    if (cost.joules && cost.tokens) {
      cost.joules_per_token = *cost.joules / static_cast<double>(*cost.tokens);
    }
  }
  return costs;
}

}  // namespace layerwatt
