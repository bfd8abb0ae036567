#include "report/bench_report.hpp"
#include "report/json/parts.hpp"

namespace layerwatt {
namespace {

/// With `has_width` false, the ends are unknown.
void put_interval(Json& row, const std::string& key, const std::optional<Interval>& interval,
                  bool has_width) {
  row[key] = interval ? Json(interval->value) : Json(nullptr);
  row[key + "_low"] = interval && has_width ? Json(interval->low) : Json(nullptr);
  row[key + "_high"] = interval && has_width ? Json(interval->high) : Json(nullptr);
}

Json baseline_json(const TunedTrial& trial) {
  Json row{{"name", trial.facts.name}, {"code", trial.facts.code}, {"pairs", trial.pairs}};
  put_interval(row, "joules_per_sample", trial.per_sample.joules, trial.pairs > 1);
  put_interval(row, "seconds_per_sample", trial.per_sample.seconds, trial.pairs > 1);
  row["one_off_seconds"] = or_null(trial.facts.one_off_seconds);
  row["peak_bytes"] = or_null(trial.facts.peak_bytes);
  row["pareto"] = trial.on_pareto_front;
  return row;
}

Json tuned_json(const TunedTrial& trial) {
  Json row = baseline_json(trial);
  put_interval(row, "saving", trial.saving, trial.pairs > 1);
  put_interval(row, "slowdown", trial.slowdown, trial.pairs > 1);
  row.update({{"accepted", !trial.rejection},
              {"reason", trial.rejection ? Json(message(*trial.rejection)) : Json(nullptr)},
              {"alters_training", trial.facts.alters_training},
              {"output_difference", or_null(trial.facts.output_difference)},
              {"gradient_difference", or_null(trial.facts.gradient_difference)},
              {"payback_steps", or_null(trial.payback_steps)}});
  return row;
}

Json projected_json(const ProjectedSaving& saved) {
  Json row{{"steps", saved.steps}};
  put_interval(row, "kwh", saved.kwh, true);
  row.update({{"kg_co2e", or_null(saved.carbon.kg)}, {"cost", or_null(saved.carbon.cost)}});
  return row;
}

}  // namespace

std::string to_json(const Tuning& tuning) {
  Json trials = Json::array();
  for (const TunedTrial& trial : tuning.trials) trials.push_back(tuned_json(trial));
  Json report{{"schema", 1},
              {"source", name_of(tuning.source)},
              {"method", tuning.method.empty() ? Json(nullptr) : Json(message(tuning.method))},
              {"tolerance", tuning.limits.tolerance},
              {"samples_per_step", tuning.samples_per_step},
              {"baseline", baseline_json(tuning.baseline)},
              {"trials", trials},
              {"best", tuning.best ? tuned_json(*tuning.best) : Json(nullptr)},
              {"saved", tuning.projected ? projected_json(*tuning.projected) : Json(nullptr)}};
  put_warnings(report, tuning.warnings);
  return indented(report);
}

}  // namespace layerwatt
