#include "bench/tune.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "profile/carbon.hpp"

namespace layerwatt {
namespace {

// About what Python and the dispatcher take for one call of a layer, whatever its size.
constexpr double kSecondsPerCall = 10e-6;

/// Their relative errors are independent.
Interval product_of(const Interval& a, const Interval& b) {
  const double value = a.value * b.value;
  const double margin = std::hypot(std::log(a.high / a.value), std::log(b.high / b.value));
  return {value, value * std::exp(-margin), value * std::exp(margin)};
}

SampleCost mean_baseline(std::span<const PairedTrial> trials) {
  LogCosts logs;
  for (const PairedTrial& trial : trials) {
    for (const SteadyCost& cost : trial.baseline_costs()) {
      logs.seconds.add(std::log(cost.seconds));
      if (const double joules = cost.joules.value_or(0); joules > 0) {
        logs.joules.add(std::log(joules));
      }
    }
  }
  return {mean_of_logs(logs.joules), mean_of_logs(logs.seconds)};
}

/// Each trial's costs are its ratios times one baseline, so that trials compare despite drift.
void scale_to_baseline(TunedTrial& trial, const Tuning& tuning) {
  const auto& [joules, seconds] = tuning.baseline.per_sample;
  if (!seconds || !trial.slowdown) return;
  trial.per_sample.seconds = product_of(*seconds, *trial.slowdown);
  if (!joules || !trial.saving) return;
  const Interval saving = *trial.saving;
  trial.per_sample.joules =
      product_of(*joules, {1 - saving.value, 1 - saving.high, 1 - saving.low});
  if (saving.value <= 0 || !trial.facts.one_off_seconds) return;
  // The one-off cost is taken to draw the baseline's power, so the joules cancel.
  const double extra =
      *trial.facts.one_off_seconds - tuning.baseline.facts.one_off_seconds.value_or(0);
  const double step = seconds->value * tuning.samples_per_step;
  trial.payback_steps = std::ceil(std::max(0.0, extra) / (saving.value * step));
}

void mark_pareto_front(std::vector<TunedTrial*> rivals) {
  std::erase_if(rivals, [](const TunedTrial* one) { return !one->per_sample.joules; });
  const auto costs = [](const TunedTrial* one) {
    return std::pair{one->per_sample.seconds.value_or(Interval{}).value,
                     one->per_sample.joules.value_or(Interval{}).value};
  };
  std::ranges::sort(rivals, {}, costs);
  double least = INFINITY;
  for (TunedTrial* const one : rivals) {
    one->on_pareto_front = costs(one).second < least;
    least = std::min(least, costs(one).second);
  }
}

ProjectedSaving project_saving(const Tuning& tuning, const Interval& saving, std::uint64_t steps,
                               const Grid& grid) {
  const Interval baseline = tuning.baseline.per_sample.joules.value_or(Interval{});
  const double samples = tuning.samples_per_step * static_cast<double>(steps);
  const Energy saved{samples * baseline.value * saving.value, samples * baseline.low * saving.low,
                     samples * baseline.high * saving.high};
  const Carbon carbon = carbon_of(saved, grid);
  return {steps,
          {carbon.to_kwh(saved.joules), carbon.to_kwh(saved.low), carbon.to_kwh(saved.high)},
          carbon};
}

/// An estimate's joules may be out by a factor, which cancels in a saving.
void widen_estimates(Tuning& tuning, double factor) {
  const auto widen = [&](TunedTrial& trial) {
    if (auto& joules = trial.per_sample.joules) {
      joules = {joules->value, joules->low / factor, joules->high * factor};
    }
  };
  widen(tuning.baseline);
  std::ranges::for_each(tuning.trials, widen);
  if (tuning.best) widen(*tuning.best);
}

}  // namespace

std::map<std::string, double> tuning_evidence(const Profile& profile) {
  std::map<std::string, double> seconds;
  for (const Layer& layer : profile.layers) {
    const auto is = [&](std::string_view part) {
      return layer.type.find(part) != std::string::npos;
    };
    for (const Phase phase : kPhases) {
      const PhaseCost cost = layer.in(phase).value_or(PhaseCost{});
      seconds["all"] += cost.self_seconds;
      seconds["overhead"] +=
          std::min(cost.self_seconds, kSecondsPerCall * static_cast<double>(cost.calls));
      if (phase == Phase::recompute) seconds["recompute"] += cost.self_seconds;
      if (is("Conv2d") || is("ConvTranspose2d")) seconds["convolution"] += cost.self_seconds;
      if (is("Attention")) seconds["attention"] += cost.self_seconds;
      // Without counts, as in a compiled region, any layer may hold products.
      if (!cost.work || cost.work->macs > 0 || !layer.region.empty()) {
        seconds["products"] += cost.self_seconds;
      }
    }
  }
  for (const auto& [activity, cost, host_seconds] : profile.outside) {
    if (activity != Activity::input && activity != Activity::optimizer) continue;
    seconds[activity == Activity::input ? "input" : "optimizer"] = cost.seconds;
    seconds["all"] += cost.seconds;
  }
  const double all = seconds["all"];
  for (auto& [kind, value] : seconds) value = all > 0 ? value / all : 1;
  return seconds;
}

Tuning summarize_tuning(const TuningRuns& runs, const TuningLimits& limits, std::uint64_t steps,
                        const Grid& grid) {
  std::vector<PairedTrial> all = runs.trials;
  if (runs.confirmation) all.push_back(*runs.confirmation);
  Tuning tuning{.limits = limits,
                .baseline = {.facts = runs.baseline, .per_sample = mean_baseline(all)},
                .samples_per_step = runs.samples_per_step};
  double range_factor = 1;
  for (const PairedTrial& trial : all) {
    tuning.baseline.pairs += trial.baseline_costs().size();
    if (trial.baseline_costs().empty()) continue;
    tuning.source = trial.choice().source;
    tuning.method = tuning.source == Source::none ? Diagnostics{} : trial.choice().method;
    range_factor = trial.choice().range_factor;
    for (const Diagnostic& warning : trial.warnings()) {
      if (!has_alike(tuning.warnings, warning)) tuning.warnings.push_back(warning);
    }
  }
  if (tuning.source == Source::estimated) tuning.warnings.push_back({Code::savings_estimated});

  if (runs.confirmation) {
    if (TunedTrial again = runs.confirmation->judge(); !again.rejection) {
      scale_to_baseline(again, tuning);
      tuning.best = std::move(again);
    }
  }
  tuning.trials.reserve(runs.trials.size());
  std::vector<TunedTrial*> rivals{&tuning.baseline};
  for (const PairedTrial& paired : runs.trials) {
    TunedTrial& trial = tuning.trials.emplace_back(paired.judge());
    scale_to_baseline(trial, tuning);
    if (!trial.rejection && !tuning.best) trial.rejection = {Code::trial_unconfirmed};
    if (!paired.fault() && !trial.facts.alters_training) rivals.push_back(&trial);
  }
  mark_pareto_front(std::move(rivals));
  widen_estimates(tuning, range_factor);
  if (!tuning.best) return tuning;
  for (const TunedTrial& trial : tuning.trials) {
    if (trial.facts.name != tuning.best->facts.name) continue;
    tuning.best->on_pareto_front = trial.on_pareto_front;
  }
  tuning.projected = project_saving(tuning, tuning.best->saving.value_or(Interval{}), steps, grid);
  return tuning;
}

}  // namespace layerwatt
