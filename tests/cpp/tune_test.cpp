#include "bench/tune.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "report/bench_report.hpp"

namespace layerwatt {
namespace {

constexpr TuningLimits kLimits{.tolerance = 0.02};

/// Pairs of loops on a simulated machine, whose pace drifts and whose loops scatter by `noise`.
class DriftingMachine {
 public:
  DriftingMachine(unsigned seed, double noise) : random_{seed}, noise_{noise} {}

  void add_pair(PairedTrial& trial, double joules, double seconds) {
    const bool is_second = trial.baseline_costs().size() % 2 == 0;
    const SteadyCost first = loop(is_second ? 1 : joules, is_second ? 1 : seconds);
    const SteadyCost second = loop(is_second ? joules : 1, is_second ? seconds : 1);
    trial.add_costs(Source::measured, is_second ? first : second, is_second ? second : first);
  }

  PairedTrial search(TrialFacts facts, double joules, double seconds = 1,
                     TuningLimits limits = kLimits) {
    PairedTrial trial{std::move(facts), limits, false};
    while (trial.is_undecided()) add_pair(trial, joules, seconds);
    return trial;
  }

  PairedTrial confirm(TrialFacts facts, double joules, double seconds = 1) {
    PairedTrial trial{std::move(facts), kLimits, false};
    for (int pair = 0; pair < 12; ++pair) add_pair(trial, joules, seconds);
    return trial;
  }

 private:
  SteadyCost loop(double joules, double seconds) {
    pace_ *= 1 + (noise_ / 10);
    const double factor = pace_ * std::exp(noise_ * normal_(random_));
    return {1, factor * seconds, factor * joules};
  }

  std::mt19937 random_;
  std::normal_distribution<> normal_;
  double noise_;
  double pace_ = 1;
};

TEST(Tune, TheLuckiestOfManyEqualTrialsIsSeldomClaimed) {
  int claims = 0;
  int lucky = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    DriftingMachine machine{seed, 0.08};
    TuningRuns runs;
    for (int trial = 0; trial < 12; ++trial) {
      runs.trials.push_back(machine.search({}, 1));
      if (!runs.trials.back().judge().rejection) runs.confirmation = machine.confirm({}, 1);
    }
    lucky += runs.confirmation ? 1 : 0;
    const Tuning tuning = summarize_tuning(runs, kLimits, 1, {});
    claims += tuning.best ? 1 : 0;
    for (const TunedTrial& trial : tuning.trials) EXPECT_TRUE(trial.rejection || tuning.best);
  }
  EXPECT_GT(lucky, 40);
  EXPECT_LT(claims, 8);
}

TEST(Tune, IntervalsHoldTheTrueSaving) {
  int held = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    const double ratio = 0.3 + (seed / 500.0);
    const auto saving = DriftingMachine{seed, 0.05}.confirm({}, ratio).judge().saving;
    held += saving && saving->low <= 1 - ratio && 1 - ratio <= saving->high ? 1 : 0;
  }
  EXPECT_GT(held, 368);
  EXPECT_LT(held, 398);
}

TEST(Tune, LosersAreDroppedEarly) {
  DriftingMachine machine{1, 0.01};
  EXPECT_EQ(machine.search({}, 2).judge().pairs, 1);
  EXPECT_EQ(machine.search({}, 1.1).judge().pairs, 3);
  EXPECT_EQ(machine.search({.output_difference = 0.5}, 0.5).judge().pairs, 0);
}

TEST(Tune, NoiseSeldomHidesALargeSaving) {
  int dropped = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    const TunedTrial trial = DriftingMachine{seed, 0.15}.search({}, 0.85).judge();
    dropped += trial.rejection && trial.pairs == 3 ? 1 : 0;
  }
  EXPECT_LT(dropped, 12);
}

TEST(Tune, EachObjectionHasItsReason) {
  const auto reason = [](TrialFacts facts, double seconds, TuningLimits limits) {
    const auto rejection =
        DriftingMachine{1, 0}.search(std::move(facts), 0.5, seconds, limits).judge().rejection;
    return rejection ? name_of(rejection->code()) : "";
  };
  EXPECT_EQ(reason({}, 1.5, kLimits), "");
  EXPECT_EQ(reason({}, 1.5, {.max_slowdown = 1.2}), "trial_too_slow");
  EXPECT_EQ(reason({.peak_bytes = 9}, 1, {.max_memory = 8}), "trial_over_memory");
  EXPECT_EQ(reason({.gradient_difference = 0.03}, 1, kLimits), "trial_differs");
  EXPECT_EQ(reason({.output_difference = NAN}, 1, kLimits), "trial_incomparable");
  EXPECT_EQ(reason({.alters_training = true}, 1, kLimits), "trial_alters_training");
}

TEST(Tune, ProjectsTheSavingAndMarksTheFront) {
  DriftingMachine machine{1, 0};
  const TrialFacts frugal{.name = "frugal\x1b", .one_off_seconds = 101};
  TuningRuns runs{{.name = "baseline", .one_off_seconds = 1}, 4};
  runs.trials = {machine.search(frugal, 0.5, 2), machine.search({.name = "poor"}, 0.8, 3)};
  runs.confirmation = machine.confirm(frugal, 0.5, 2);
  const Tuning tuning =
      summarize_tuning(runs, kLimits, 3'600'000, {.grams_per_kwh = 100, .price_per_kwh = 0.25});

  const ProjectedSaving saved = tuning.projected.value_or(ProjectedSaving{});
  EXPECT_NEAR(saved.kwh.value, 2, 1e-9);
  EXPECT_NEAR(saved.carbon.kg.value_or(0), 0.2, 1e-9);
  EXPECT_NEAR(saved.carbon.cost.value_or(0), 0.5, 1e-9);
  EXPECT_EQ(tuning.best.value_or(TunedTrial{}).payback_steps, 50);
  EXPECT_TRUE(tuning.baseline.on_pareto_front && tuning.trials[0].on_pareto_front);
  EXPECT_FALSE(tuning.trials[1].on_pareto_front);
  EXPECT_EQ(to_table(tuning, true).find('\x1b'), std::string::npos);
}

}  // namespace
}  // namespace layerwatt
