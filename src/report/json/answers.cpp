// The groups, throughput, forecast, memory and chip of a profile, as JSON.
#include "report/json/parts.hpp"
#include "report/report.hpp"

namespace layerwatt {
namespace {

Json group_rows(std::span<const Layer> groups) {
  Json rows = Json::array();
  for (const Layer& group : groups) {
    for (const Phase phase : kPhases) {
      const auto& cost = group.in(phase);
      if (!cost) continue;
      Json row{{"name", group.name},      {"type", group.type},
               {"phase", name_of(phase)}, {"members", group.members},
               {"calls", cost->calls},    {"seconds", cost->total.seconds}};
      put_energy(row, cost->total.energy);
      row["share_of_steps"] = or_null(cost->total.share_of_steps);
      put_counts(row, *cost);
      row["odd_member"] =
          group.odd ? Json{{"name", group.odd->name}, {"ratio", group.odd->ratio}} : Json(nullptr);
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

void put_amount(Json& object, const std::string& unit, const std::optional<Amount>& known) {
  const Amount amount = known.value_or(Amount{});
  object[unit + "s_per_step"] = known ? Json(amount.per_step) : Json(nullptr);
  object[unit + "s_per_second"] = or_null(amount.per_second);
  object["joules_per_" + unit] = or_null(amount.joules_each);
  object[unit + "s_source"] = known ? Json(name_of(amount.source)) : Json(nullptr);
}

Json throughput_json(const Throughput& throughput) {
  Json object;
  put_energy(object, throughput.step_energy, "joules_per_step");
  put_amount(object, "sample", throughput.samples);
  put_amount(object, "token", throughput.tokens);
  object["padding_share"] = or_null(throughput.padding_share);
  object["mfu"] = or_null(throughput.mfu);
  return object;
}

Json forecast_json(const Forecast& forecast) {
  Json object{{"steps", forecast.horizon.steps},
              {"steps_source", name_of(forecast.horizon.source)},
              {"seconds", or_null(forecast.seconds)},
              {"seconds_margin", or_null(forecast.seconds_margin)}};
  put_energy(object, forecast.energy);
  object["source"] = name_of(forecast.source);
  object["kwh"] = or_null(forecast.kwh);
  object["kg_co2e"] = or_null(forecast.kg);
  object["cost"] = or_null(forecast.cost);
  put_warnings(object, forecast.warnings);
  return object;
}

Json memory_json(const std::optional<PeakMemory>& known) {
  const PeakMemory memory = known.value_or(PeakMemory{});
  const auto if_known = [&](Json value) { return known ? std::move(value) : Json(nullptr); };
  Json owners = Json::array();
  for (const auto& [name, kind, bytes] : memory.owners) {
    owners.push_back({{"name", name}, {"kind", name_of(kind)}, {"bytes", bytes}});
  }
  return {{"peak_bytes", if_known(memory.peak.bytes)},
          {"peak_layer", or_null(memory.peak.layer)},
          {"peak_phase", memory.peak.phase.empty() ? Json(nullptr) : Json(memory.peak.phase)},
          {"device", if_known(memory.on_device ? "cuda" : "cpu")},
          {"owners_basis", if_known(memory.on_device ? "estimated" : "observed")},
          {"owners", std::move(owners)},
          {"recomputed_bytes", or_null(memory.recomputed_bytes)}};
}

Json chip_json(const Profile& profile) {
  if (!profile.chip) return nullptr;
  const Chip& chip = *profile.chip;
  Json shares = nullptr;
  for (std::size_t i = 0; profile.roofline.time_shares && i < kBoundNames.size(); ++i) {
    shares[std::string{kBoundNames[i]}] = (*profile.roofline.time_shares)[i];
  }
  return {{"name", chip.name},
          {"count", chip.count},
          {"peak_flops", chip.flops},
          {"peak_source", chip.peak_source},
          {"peak_bytes_per_second", or_null(chip.bytes_per_second)},
          {"time_bound_by", std::move(shares)}};
}

Json percentiles_json(const std::optional<Percentiles>& known) {
  if (!known) return nullptr;
  return {{"count", known->count}, {"p50", known->p50}, {"p90", known->p90}, {"p99", known->p99}};
}

Json generation_json(const Generation& generation) {
  if (!generation.first_token_seconds && generation.prefill.empty()) return nullptr;
  return {{"first_token_seconds", percentiles_json(generation.first_token_seconds)},
          {"token_seconds", percentiles_json(generation.token_seconds)},
          {"prefill", group_rows(generation.prefill)},
          {"decode", group_rows(generation.decode)}};
}

}  // namespace

void put_answers(Json& report, const Profile& profile) {
  report["groups"] = {{"by_role", group_rows(profile.groups.by_role)},
                      {"by_type", group_rows(profile.groups.by_type)}};
  report["throughput"] = throughput_json(profile.throughput);
  report["forecast"] = profile.forecast ? forecast_json(*profile.forecast) : Json(nullptr);
  report["memory"] = memory_json(profile.memory);
  report["chip"] = chip_json(profile);
  report["generation"] = generation_json(profile.generation);
}

std::string to_json(const Forecast& forecast) { return indented(forecast_json(forecast)); }

}  // namespace layerwatt
