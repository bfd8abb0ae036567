#include <functional>
#include <random>

#include "base/error.hpp"
#include "bench/benchmark.hpp"
#include "bench/isolate.hpp"
#include "report/bench_report.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

/// Runs timed loops one after the other, under a simulated counter that updates every 100 ms.
class LoopRig {
 public:
  TimedLoop add(double watts, double call_ms, double ms = 1200) {
    TimedLoop loop{{MemoryRun::at(end_)}};
    for (const double until = end_ + ms; end_ < until;) {
      end_ += call_ms;
      loop.marks.push_back(MemoryRun::at(end_));
    }
    watts_.resize(static_cast<std::size_t>(end_), watts);
    return loop;
  }

  /// The sensor follows the true power with a time constant of `lag_ms`.
  MemoryRun run(double lag_ms = 1) {
    MemoryRun made{end_};
    made.about.counters = {{.name = "package-0"}};
    watts_.resize(watts_.size() + 400, 20);
    made.read(-1, 0);
    double shown = 20;
    double joules = 0;
    for (std::size_t ms = 0; ms < watts_.size(); ++ms) {
      shown += (watts_[ms] - shown) / lag_ms;
      joules += shown / 1e3;
      if (ms % 100 != 36) continue;
      made.read(static_cast<double>(ms + 1), static_cast<std::uint64_t>(joules * 1e6));
    }
    return made;
  }

 private:
  double end_ = 0;
  std::vector<double> watts_;
};

TEST(SteadyCost, RecoversEachLoopWhateverRanBefore) {
  std::mt19937 random{1};
  LoopRig rig;
  std::vector<std::pair<TimedLoop, double>> planted;
  for (int i = 0; i < 20; ++i) {
    const double watts = std::uniform_real_distribution<>{30, 300}(random);
    const double ms = std::exp(std::uniform_real_distribution<>{-1, 4}(random));
    planted.emplace_back(rig.add(watts, ms), watts * ms / 1e3);
  }
  const SteadyStateMeter meter{rig.run(15)};
  for (const auto& [loop, joules] : planted) {
    const SteadyCost steady = meter.measure(loop);
    EXPECT_NEAR(steady.joules.value_or(0), joules, 0.005 * joules);
    EXPECT_TRUE(steady.settled);
    EXPECT_EQ(meter.next_seconds({loop}, {}), 0);
  }
}

TEST(SteadyCost, WaitsLongerForASlowSensorButNotForEver) {
  LoopRig rig;
  const TimedLoop brief = rig.add(200, 1);
  rig.add(20, 1, 4000);
  const TimedLoop longer = rig.add(200, 1, 5000);
  const SteadyStateMeter meter{rig.run(500)};
  EXPECT_FALSE(meter.measure(brief).settled);
  EXPECT_GT(meter.next_seconds({brief}, {}), 2.4);
  EXPECT_LE(meter.next_seconds({brief}, 4), 2.8001);
  EXPECT_EQ(meter.next_seconds({brief}, 2), 0);
  EXPECT_TRUE(meter.measure(longer).settled);
  EXPECT_NEAR(meter.measure(longer).joules.value_or(0), 0.2, 0.002);
}

TEST(SteadyCost, ALoopBetweenUpdatesHasTimeButNoEnergy) {
  LoopRig rig;
  rig.add(100, 1);
  const TimedLoop brief = rig.add(100, 2, 120);
  const SteadyStateMeter meter{rig.run()};
  EXPECT_EQ(meter.measure(brief).joules, std::nullopt);
  EXPECT_NEAR(meter.measure(brief).seconds, 0.002, 1e-6);
  EXPECT_THROW((void)meter.measure({}), Error);
}

TEST(Isolate, RowsAreWholePassesAndParentsKeepTheirOwnWork) {
  LoopRig rig;
  // The model calls two equal layers of 0.1 J, and an in-place one whose loop costs 0.02 J.
  const std::vector<Replay> replays{
      {rig.add(50, 10)}, {rig.add(100, 1)}, {rig.add(40, 2), rig.add(20, 1)}};
  MemoryRun run = rig.run();
  const LayerId model = run.layer(kNoLayer, "");
  std::vector<ReplayedCall> calls{{model, {}, {true, false}, {0}}};
  calls.push_back({run.layer(model, "a"), 0, {true, false}, {1}});
  calls.push_back({run.layer(model, "b"), 0, {true, false}, {1}});
  calls.push_back({run.layer(model, "c"), 0, {true, false}, {2}});
  const auto [profile, isolation] = isolate(run, run.profile(), calls, replays, nullptr);

  expect_conserved(profile);
  ASSERT_EQ(profile.layers.size(), 4);
  const auto passes = static_cast<double>(isolation.passes);
  EXPECT_NEAR(passes, 100, 15);
  const std::array totals{0.5, 0.1, 0.1, 0.06};
  for (std::size_t i = 0; i < totals.size(); ++i) {
    const PhaseCost cost = profile.layers[i].in(Phase::forward).value_or(PhaseCost{});
    EXPECT_EQ(cost.calls, isolation.passes);
    EXPECT_NEAR(cost.total.energy.value_or(Energy{}).joules / passes, totals[i], 1e-3);
    EXPECT_NEAR(cost.self_joules.value_or(0) / passes, i == 0 ? 0.24 : totals[i], 1e-3);
  }
  EXPECT_EQ(isolation.layers[2].same_as, "a");
  calls[1].caller = 3;
  EXPECT_THROW(isolate(run, run.profile(), calls, replays, nullptr), Error);
}

TEST(Benchmark, NeverRanksAnEstimateOrAHostsShareAgainstAMeasurement) {
  LoopRig rig;
  const TimedLoop small = rig.add(100, 2);
  const TimedLoop large = rig.add(150, 4);
  const SteadyStateMeter meter{rig.run()};
  Trial guess = summarize_trial({"cpu", "float16", 64}, meter, large, false);
  guess.source = Source::estimated;
  const Benchmark benchmark =
      rank_trials({{{"cpu", "float64", 1}, "no memory"},
                   summarize_trial({"cpu", "float32", 1}, meter, small, false),
                   summarize_trial({"cpu", "float32", 8}, meter, large, false),
                   guess,
                   summarize_trial({"mps", "float32", 128}, meter, large, true)});
  EXPECT_EQ(benchmark.cheapest, 2);
  EXPECT_EQ(benchmark.fastest, 4);
  EXPECT_NEAR(benchmark.trials[2].joules_per_sample.value_or(0), 0.075, 1e-3);
  EXPECT_NEAR(benchmark.trials[2].speedup.value_or(0), 4, 1e-3);
  EXPECT_FALSE(benchmark.trials[4].energy);
  EXPECT_EQ(count_warnings(benchmark.warnings, "only an estimate"), 1);
  EXPECT_EQ(count_warnings(benchmark.warnings, "No sensor covers mps"), 1);
  const std::string table = to_table(benchmark, true);
  EXPECT_TRUE(has(table, "Cheapest per sample: cpu, float32, batch 8 (75.0 mJ, measured)"))
      << table;
  EXPECT_TRUE(has(table, "failed: no memory"));
}

}  // namespace
}  // namespace layerwatt::test
