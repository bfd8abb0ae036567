#include "report/json/parts.hpp"
#include "report/report.hpp"

namespace layerwatt {
namespace {

Json change_json(const Change& change) {
  return {{"before", or_null(change.before)},
          {"after", or_null(change.after)},
          {"relative_change", or_null(change.relative)},
          {"noise", or_null(change.noise)},
          {"beyond_noise", or_null(change.beyond_noise)}};
}

Json change_json(const CostChange& cost) {
  return {{"name", cost.name},
          {"seconds", change_json(cost.seconds)},
          {"joules", change_json(cost.joules)}};
}

Json change_json(const std::vector<CostChange>& costs) {
  Json rows = Json::array();
  for (const CostChange& cost : costs) rows.push_back(change_json(cost));
  return rows;
}

}  // namespace

std::string to_json(const Comparison& comparison) {
  Json report{{"schema", 1},
              {"source", name_of(comparison.source)},
              {"total", change_json(comparison.total)},
              {"breakdown", change_json(comparison.breakdown)},
              {"layers", change_json(comparison.layers)},
              {"per", name_of(comparison.per)},
              {"roles", Json::array()}};
  for (const RoleChange& role : comparison.roles) {
    Json& row = report["roles"].emplace_back(change_json(role));
    row["members"] = role.members;
    row["odd_member"] = role.odd ? Json(role.odd->name) : Json(nullptr);
  }
  put_warnings(report, comparison.warnings);
  return indented(report);
}

}  // namespace layerwatt
