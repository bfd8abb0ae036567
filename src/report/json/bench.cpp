#include "report/bench_report.hpp"
#include "report/json/parts.hpp"

namespace layerwatt {
namespace {

template <typename Whole, typename Value>
Json member_or_null(const std::optional<Whole>& whole, Value Whole::* member) {
  return whole ? Json((*whole).*member) : Json(nullptr);
}

Json call_json(const CallCost& call) {
  return {{"seconds", call.seconds},
          {"joules", member_or_null(call.energy, &Energy::joules)},
          {"joules_low", member_or_null(call.energy, &Energy::low)},
          {"joules_high", member_or_null(call.energy, &Energy::high)}};
}

Json trial_json(const Trial& trial) {
  const auto& timing = trial.timing;
  return {{"device", trial.setting.device},
          {"precision", trial.setting.precision},
          {"batch_size", or_null(trial.setting.batch_size)},
          {"error", or_null(trial.error)},
          {"calls", member_or_null(timing, &Timing::calls)},
          {"median_seconds", member_or_null(timing, &Timing::median)},
          {"lower_quartile_seconds", member_or_null(timing, &Timing::lower_quartile)},
          {"upper_quartile_seconds", member_or_null(timing, &Timing::upper_quartile)},
          {"samples_per_second", member_or_null(timing, &Timing::samples_per_second)},
          {"speedup", or_null(trial.speedup)},
          {"joules_per_call", member_or_null(trial.energy, &Energy::joules)},
          {"joules_per_call_low", member_or_null(trial.energy, &Energy::low)},
          {"joules_per_call_high", member_or_null(trial.energy, &Energy::high)},
          {"joules_per_sample", or_null(trial.joules_per_sample)},
          {"source", name_of(trial.source)},
          {"method", trial.method.empty() ? Json(nullptr) : Json(message(trial.method))},
          {"settled", trial.source == Source::measured ? Json(trial.settled) : Json(nullptr)}};
}

}  // namespace

std::string to_json(const Isolation& isolation) {
  Json rows = Json::array();
  for (const IsolatedLayer& layer : isolation.layers) {
    rows.push_back(
        {{"name", layer.name},
         {"phase", name_of(layer.phase)},
         {"alone", call_json(layer.alone)},
         {"in_run", layer.in_run ? call_json(*layer.in_run) : Json(nullptr)},
         {"difference", or_null(layer.difference)},
         {"settled", isolation.source == Source::measured ? Json(layer.settled) : Json(nullptr)},
         {"same_as", or_null(layer.same_as)}});
  }
  const auto& in_run = isolation.in_run_source;
  return indented({{"passes", isolation.passes},
                   {"in_run_source", in_run ? Json(name_of(*in_run)) : Json(nullptr)},
                   {"per_call", rows}});
}

std::string to_json(const Benchmark& benchmark) {
  Json rows = Json::array();
  for (const Trial& trial : benchmark.trials) rows.push_back(trial_json(trial));
  const auto row_at = [&](std::optional<std::size_t> index) {
    return index ? rows[*index] : Json(nullptr);
  };
  Json report{{"schema", 1},
              {"settings", rows},
              {"cheapest", row_at(benchmark.cheapest)},
              {"fastest", row_at(benchmark.fastest)}};
  put_warnings(report, benchmark.warnings);
  return indented(report);
}

}  // namespace layerwatt
