#include "bench/paired_trial.hpp"

#include <algorithm>
#include <cmath>

namespace layerwatt {
namespace {

// Two copies of one model differ by about this much, through where their memory lies.
constexpr double kSmallestSaving = 0.01;
// A trial that looks no better goes on while its interval still holds a saving as large as this.
constexpr double kWorthwhileSaving = 0.1;
constexpr std::size_t kFewestPairs = 3;
constexpr std::size_t kMostPairs = 10;
// A ratio of costs above this ends a trial after one pair.
constexpr double kPlainLoss = 1.5;

SteadyCost cost_per_sample(const SteadyStateMeter& meter, const SampledLoop& run, bool is_covered) {
  SteadyCost cost = meter.measure(run.loop);
  cost.seconds /= run.samples_per_call;
  cost.joules =
      is_covered && cost.joules ? std::optional{*cost.joules / run.samples_per_call} : std::nullopt;
  return cost;
}

}  // namespace

std::optional<Interval> mean_of_logs(const Moments& logs) {
  if (logs.count() == 0) return std::nullopt;
  const double margin = mean_margin(logs.stddev(), logs.count()).value_or(0);
  return Interval{std::exp(logs.mean()), std::exp(logs.mean() - margin),
                  std::exp(logs.mean() + margin)};
}

void PairedTrial::add_pair(const SteadyStateMeter& meter, const SampledLoop& baseline,
                           const SampledLoop& changed) {
  choice_ = meter.choice();
  warnings_ = meter.warnings();
  const bool is_covered = !on_accelerator_ || meter.covers_accelerator();
  add_costs(is_covered ? choice_.source : Source::none,
            cost_per_sample(meter, baseline, is_covered),
            cost_per_sample(meter, changed, is_covered));
}

void PairedTrial::add_costs(Source source, const SteadyCost& baseline, const SteadyCost& changed) {
  choice_.source = source;
  baseline_costs_.push_back(baseline);
  ratios_.seconds.add(std::log(changed.seconds / baseline.seconds));
  // The estimate is of this process alone, so work that moves to another would seem free.
  const bool is_hidden = facts.changes_workers && source != Source::measured;
  const double before = baseline.joules.value_or(0);
  const double after = changed.joules.value_or(0);
  if (before > 0 && after > 0 && !is_hidden) ratios_.joules.add(std::log(after / before));
}

std::optional<Diagnostic> PairedTrial::fault() const {
  if (facts.error) return Diagnostic{Code::trial_failed, *facts.error};
  for (const bool of_gradients : {false, true}) {
    const double difference =
        (of_gradients ? facts.gradient_difference : facts.output_difference).value_or(0);
    if (!std::isfinite(difference)) return Diagnostic{Code::trial_incomparable, of_gradients};
    if (difference > limits_.tolerance) {
      return Diagnostic{Code::trial_differs, of_gradients, difference, limits_.tolerance};
    }
  }
  if (limits_.max_memory && facts.peak_bytes > limits_.max_memory) {
    return Diagnostic{Code::trial_over_memory, facts.peak_bytes.value_or(0), *limits_.max_memory};
  }
  return std::nullopt;
}

bool PairedTrial::is_undecided(double to_beat) const {
  const std::size_t pairs = baseline_costs_.size();
  if (fault() || pairs >= kMostPairs) return false;
  const std::optional<Interval> ratio = mean_of_logs(ratios_.joules);
  if (ratio && ratio->value > kPlainLoss) return false;
  if (pairs < kFewestPairs) return true;
  const double target = (1 - to_beat) * (1 - kSmallestSaving);
  if (!ratio) return false;
  if (ratio->value > target) return ratio->low < target * (1 - kWorthwhileSaving);
  return ratios_.joules.count() < kFewestPairs || ratio->high > target;
}

TunedTrial PairedTrial::judge() const {
  TunedTrial trial{.facts = facts,
                   .pairs = baseline_costs_.size(),
                   .slowdown = mean_of_logs(ratios_.seconds),
                   .rejection = fault()};
  if (const auto ratio = mean_of_logs(ratios_.joules)) {
    trial.saving = {1 - ratio->value, 1 - ratio->high, 1 - ratio->low};
  }
  if (trial.rejection) return trial;
  const Interval saving = trial.saving.value_or(Interval{});
  const double slowdown = trial.slowdown.value_or(Interval{}).value;
  if (facts.alters_training && trial.pairs > 0) {
    trial.rejection = {Code::trial_alters_training};
  } else if (trial.pairs > 0 && !trial.saving) {
    const bool is_hidden = facts.changes_workers && choice_.source == Source::estimated;
    trial.rejection = {Code::trial_unmeasured, is_hidden};
  } else if (trial.saving && saving.value <= kSmallestSaving && saving.high < kWorthwhileSaving) {
    trial.rejection = {Code::trial_no_saving};
  } else if (ratios_.joules.count() < kFewestPairs) {
    trial.rejection = {Code::trial_out_of_time};
  } else if (saving.low <= kSmallestSaving) {
    trial.rejection = {Code::trial_within_noise};
  } else if (slowdown > limits_.max_slowdown.value_or(slowdown)) {
    trial.rejection = {Code::trial_too_slow, slowdown, limits_.max_slowdown.value_or(0)};
  }
  return trial;
}

}  // namespace layerwatt
