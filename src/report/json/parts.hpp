// Helpers shared by the source files that write the JSON reports.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "schema/profile.hpp"

namespace layerwatt {

using Json = nlohmann::ordered_json;

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json(nullptr);
}

inline Json whole_number(double count) {
  return count < 0x1p64 ? Json(static_cast<std::uint64_t>(count)) : Json(count);
}

inline std::string indented(const Json& report) {
  return report.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

/// Adds `warnings`, and `diagnostics` with the code of each.
void put_warnings(Json& report, const Diagnostics& warnings);
/// Adds `key`, and the ends of its interval.
void put_energy(Json& object, const std::optional<Energy>& energy,
                const std::string& key = "joules");
/// Adds `groups`, `throughput`, `forecast`, `memory`, `chip` and `generation`.
void put_answers(Json& report, const Profile& profile);
/// Adds the counts that layers and groups both have.
void put_counts(Json& row, const PhaseCost& cost);
/// Adds those and the other counted keys to one row of `layers`.
void put_work(Json& row, const Layer& layer, const PhaseCost& cost);
/// Adds `kernels` and the other keys that come from a trace.
void put_operations(Json& report, const Operations& operations);
/// Adds `ranks` and `straggler`.
void put_ranks(Json& report, const Profile& profile);

}  // namespace layerwatt
