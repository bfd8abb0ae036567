#include "count/api_work.hpp"

#include <nlohmann/json.hpp>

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

/// The work of a site that ran but has no record is unknown, unless it is a container of children
/// that ran.
void fill_observed_work(const ObservedWork& stored, CostTable& table) {
  const std::vector<bool> has_row = table.sites_with_rows();
  std::vector<bool> holds_rows(has_row.size());
  table.tree.roll_up_sites([&](std::size_t parent, std::size_t child) {
    holds_rows[parent] = holds_rows[parent] || has_row[child];
  });
  for (std::uint32_t site = 0; site < has_row.size(); ++site) {
    if (has_row[site] && stored.sites.contains(site)) {
      table.sites[site].work = stored.sites.at(site);
    } else if (!has_row[site] || holds_rows[site]) {
      table.sites[site].work = Work{};
    }
  }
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

void add_observed(const Run& run, ProcessCosts& costs) {
  const std::vector<std::string> texts = run.attachments(kObservedAttachment);
  if (texts.empty()) return;
  const std::optional<ObservedWork> stored = decode_observed(texts.back());
  if (!stored) {
    costs.summary.warnings.push_back({Code::operator_record_damaged});
    return;
  }
  CostTable& table = costs.table;
  fill_observed_work(*stored, table);
  table.launch_times = stored->launch_times;
  for (const auto& [key, one] : stored->operators) {
    // The record does not tell a layer's phases apart.
    table.operations.push_back(
        {.owner = key.first < table.layers.size() ? Site{key.first, Phase::forward} : Site{},
         .name = static_cast<std::uint32_t>(table.operation_names.size()),
         .calls = one.calls,
         .host_nanos = one.self_seconds * 1e9});
    table.operation_names.push_back(one.name);
    costs.trace.framework = "pytorch";
  }
}

}  // namespace layerwatt::count
