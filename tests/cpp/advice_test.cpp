#include "advice/advice.hpp"

#include <random>

#include "advice/compare.hpp"
#include "advice/noise.hpp"
#include "profiles.hpp"
#include "report/report.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

std::string advice_kinds(const Profile& profile) {
  std::string kinds;
  for (const Advice& advice : advise(profile)) kinds += (kinds.empty() ? "" : " ") + advice.kind;
  return kinds;
}

TEST(Advice, EachStallHasItsRuleAndAHealthyStepHasNone) {
  const auto kinds = [](const Breakdown& step) { return advice_kinds(profile_of_steps(step)); };
  EXPECT_EQ(kinds({.input = 0.05, .host_compute = 0.9, .other = 0.05}), "");
  EXPECT_EQ(kinds({.host_compute = 0.2, .device_compute = 0.75, .collectives = 0.05}), "");
  EXPECT_EQ(kinds({.input = 0.3, .host_compute = 0.7}), "input");
  EXPECT_EQ(kinds({.host_compute = 0.4, .kernel_launch = 0.3, .device_compute = 0.3}), "launch");
  EXPECT_EQ(kinds({.device_compute = 0.5, .device_copy = 0.2, .collectives = 0.3}),
            "collectives copy");
  EXPECT_EQ(kinds({.host_compute = 0.5, .compile = 0.5}), "compile");
  EXPECT_EQ(kinds({.host_compute = 0.5, .other = 0.5}), "other");
  EXPECT_EQ(kinds({.host_compute = 0.001, .other = 0.001}), "");
  EXPECT_EQ(kinds({.other = 1}), "");
}

TEST(Advice, ALoneStepOrWindowIsNotTypical) {
  ProfileDraft profile = profile_of_steps({.input = 0.5, .host_compute = 0.5});
  profile.steps.count = 1;
  EXPECT_EQ(advice_kinds(profile), "");
  profile.operations.framework = "pytorch";
  EXPECT_EQ(advice_kinds(profile), "input");
  profile.steps.source = StepSource::window;
  EXPECT_EQ(advice_kinds(profile), "");
}

TEST(Advice, EagerIsAFaultInTensorFlowAlone) {
  ProfileDraft profile = profile_of_steps({.input = 0.2, .host_compute = 0.8}, "tensorflow");
  profile.operations.eager_share = 0.9;
  EXPECT_EQ(advice_kinds(profile), "eager input");
  EXPECT_TRUE(has(advise(profile)[1].fix, "tf.data"));
  profile.operations.framework = "pytorch";
  EXPECT_EQ(advice_kinds(profile), "input");
}

TEST(Advice, MixedPrecisionNeedsABusyDeviceThatIsKnownToLackIt) {
  ProfileDraft profile = profile_of_steps({.host_compute = 0.1, .device_compute = 0.9}, "pytorch");
  EXPECT_EQ(advice_kinds(profile), "");
  profile.operations.half_share = 0.7;
  EXPECT_EQ(advice_kinds(profile), "");
  profile.operations.half_share = 0;
  ASSERT_EQ(advice_kinds(profile), "precision");
  EXPECT_NEAR(advise(profile)[0].seconds.value(), 45, 1e-9);
}

TEST(Advice, ACheapWaitRanksBelowACostlyOne) {
  ProfileDraft profile =
      profile_of_steps({.input = 0.3, .device_compute = 0.45, .collectives = 0.25});
  EXPECT_EQ(advice_kinds(profile), "input collectives");
  profile.outside = {{Activity::other, {60, Energy{4900}}}};  // The host's seconds: no guide.
  EXPECT_NEAR(*advise(profile)[1].joules, 25 * 50, 1e-6);
  profile.idle_watts = 100.0 / 30;
  ASSERT_EQ(advice_kinds(profile), "collectives input");
  EXPECT_NEAR(*advise(profile)[0].joules, 25 * 4900.0 / 70, 1e-6);
  EXPECT_NEAR(*advise(profile)[1].joules, 100, 1e-6);
  profile.energy.reset();
  EXPECT_FALSE(advise(profile)[0].joules);
}

TEST(Advice, ASlowLayerIsNamedUnlessItsWorkOrOneCallExplainsIt) {
  ProfileDraft profile = profile_of_steps({.host_compute = 1});
  add_leaf(profile, "fast", 60, 6e12);
  PhaseCost& odd = *add_leaf(profile, "odd", 40, 1e10).phases[0];
  ASSERT_EQ(advice_kinds(profile), "slow_layer");
  EXPECT_TRUE(has(advise(profile)[0].title, "Layer odd "));
  EXPECT_NEAR(advise(profile)[0].seconds.value(), 39.89, 1e-6);
  odd.work->elementwise = 1e10;
  EXPECT_EQ(advice_kinds(profile), "");
  odd.work->elementwise = 0;
  odd.call_stddev_seconds = 4;  // One call took all 40 s.
  EXPECT_EQ(advice_kinds(profile), "");
}

Profile steps_of(double seconds) { return profile_of_steps({.host_compute = seconds}); }

TEST(Compare, ARegressionPassesBothTheThresholdAndTheNoise) {
  const Profile before = steps_of(1);
  ProfileDraft after = steps_of(1.1);
  const CostChange slower = compare(before, after).total;
  EXPECT_NEAR(*slower.joules.after, 55, 1e-9);
  EXPECT_EQ(judge(slower.seconds, 0.05), Verdict::regression);
  EXPECT_EQ(judge(slower.joules, 0.05), Verdict::regression);
  EXPECT_EQ(judge(slower.seconds, 0.15), Verdict::within);
  EXPECT_EQ(judge(compare(steps_of(1.1), steps_of(1)).total.seconds, 0), Verdict::within);
  after.steps.stddev_seconds = 1;
  EXPECT_EQ(judge(compare(before, after).total.seconds, 0.05), Verdict::within);
  after.steps.stddev_seconds.reset();
  EXPECT_EQ(judge(compare(before, after).total.seconds, 0.05), Verdict::unknown);
}

TEST(Compare, NoiseAloneIsCalledAChangeAboutOneTimeInTwenty) {
  EXPECT_NEAR(*mean_margin(2, 4), 3.182, 0.03);
  std::mt19937 random{5};
  const auto sample = [&] {
    double sum = 0;
    double squares = 0;
    for (int step = 0; step < 30; ++step) {
      const double seconds = std::normal_distribution{1.0, 0.1}(random);
      sum += seconds;
      squares += seconds * seconds;
    }
    ProfileDraft profile = steps_of(sum / 30);
    profile.steps.count = 30;
    profile.steps.stddev_seconds = std::sqrt((squares - (sum * sum / 30)) / 29);
    return profile;
  };
  int alarms = 0;
  for (int round = 0; round < 1000; ++round) {
    alarms += *compare(sample(), sample()).total.seconds.beyond_noise ? 1 : 0;
  }
  EXPECT_NEAR(alarms, 45, 25);
}

TEST(Compare, SetUpIsNoPartOfAStepsEnergy) {
  ProfileDraft after = steps_of(1);
  after.seconds += 50;
  after.energy = Energy{5500, 5500, 5500};
  after.outside = {{Activity::idle, {50, Energy{500}}}};
  EXPECT_NEAR(*compare(steps_of(1), after).total.joules.difference, 0, 1e-9);
}

TEST(Compare, JoulesOfDifferentKindsAreNotCompared) {
  const auto expect_refused = [](const Profile& before, const Profile& after, const char* why) {
    const Comparison comparison = compare(before, after);
    EXPECT_FALSE(comparison.total.joules.before);
    EXPECT_TRUE(comparison.total.seconds.difference);
    EXPECT_EQ(count_warnings(comparison.warnings, why), 1) << why;
  };
  ProfileDraft on_gpu = steps_of(1);
  on_gpu.domains[0].component = Component::gpu;
  expect_refused(steps_of(1), on_gpu, "processor before and gpu after");
  ProfileDraft estimate = steps_of(1);
  estimate.source = Source::estimated;
  estimate.energy = Energy{5000, 2500, 10000};
  expect_refused(steps_of(1), estimate, "measured before and estimated after");
  ProfileDraft dearer = estimate;
  dearer.energy = Energy{6000, 3000, 12000};
  dearer.throughput.step_energy = Energy{60, 30, 120};
  EXPECT_EQ(judge(compare(estimate, dearer).total.joules, 0.1), Verdict::regression);
  EXPECT_TRUE(has(to_table(compare(estimate, dearer), {.ascii = true}), "~60.0 J"));
  dearer.method.push_back({Code::method_no_counter});
  expect_refused(estimate, dearer, "different power models");
}

TEST(Compare, LayersAreMatchedByName) {
  ProfileDraft before = steps_of(1);
  ProfileDraft after = steps_of(1);
  add_leaf(before, "same", 10, 0);
  add_leaf(before, "slower", 10, 0);
  add_leaf(before, "old", 5, 0);
  add_leaf(after, "young", 4, 0);
  add_leaf(after, "slower", 20, 0);
  add_leaf(after, "same", 10.01, 0);
  const Comparison comparison = compare(before, after);
  EXPECT_EQ(comparison.layers.front().name, "slower");
  EXPECT_EQ(comparison.layers.front().joules.beyond_noise, true);
  EXPECT_EQ(comparison.layers.back().name, "same");
  EXPECT_EQ(comparison.layers.back().seconds.beyond_noise, false);
  const std::string table = to_table(comparison, {.ascii = true, .full = true});
  for (const char* part : {"+100.0% *", "gone", "new"}) EXPECT_TRUE(has(table, part)) << table;
}

}  // namespace
}  // namespace layerwatt::test
