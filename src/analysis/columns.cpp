#include "analysis/columns.hpp"

#include <algorithm>
#include <map>
#include <optional>

namespace layerwatt {

Columns choose_columns(const RunInfo& info, std::span<const SiteUse> sites, std::size_t most,
                       double briefest) {
  std::vector<Site> ran;
  for (std::size_t index = 0; index < sites.size(); ++index) {
    if (sites[index].wall_seconds > 0) ran.push_back(Site::at(index));
  }
  std::ranges::stable_sort(ran, std::greater{},
                           [&](Site site) { return sites[site.index()].wall_seconds; });

  Columns columns{.of_site = std::vector<std::size_t>(sites.size())};
  std::map<std::string_view, std::size_t> types;
  std::map<std::pair<std::size_t, Phase>, std::size_t> pools;
  std::optional<std::size_t> brief;
  for (const Site site : ran) {
    std::size_t& column = columns.of_site[site.index()] = columns.list.size();
    Column fresh{.site = site};
    if (site.is_layer()) {
      fresh.type = types.emplace(info.layers[site.layer()].type, types.size()).first->second;
      fresh.pooled = columns.list.size() >= most;
    }
    if (const SiteUse& use = sites[site.index()]; use.squared_seconds < briefest * use.seconds) {
      fresh = {.site = site, .type = SIZE_MAX, .pooled = true};
      column = brief.emplace(brief.value_or(column));
    } else if (fresh.pooled) {
      if (pools.size() >= most / 4 && !pools.contains({fresh.type, site.phase()})) {
        fresh.type = SIZE_MAX;
      }
      column = pools.emplace(std::pair{fresh.type, site.phase()}, column).first->second;
    }
    if (column == columns.list.size()) columns.list.push_back(fresh);
    columns.list[column].seconds += sites[site.index()].wall_seconds;
  }
  return columns;
}

}  // namespace layerwatt
