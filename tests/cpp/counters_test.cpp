// How a counter's readings become energy: wraps, duplicate counters, gaps and the fallback to an
// estimate.
#include <random>

#include "base/error.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

constexpr std::uint64_t kWrap = std::uint64_t{1} << 32U;

MemoryRun run_with(std::vector<CounterInfo> counters, double ms = 1000) {
  MemoryRun run{ms};
  run.about.counters = std::move(counters);
  run.span({run.layer(kNoLayer, ""), Phase::forward}, 0, ms);
  return run;
}

/// Updates every 10 ms.
void tick(MemoryRun& run, int from, int to, std::uint64_t watts, std::uint64_t first = 0,
          std::uint32_t counter = 0) {
  for (int ms = from; ms <= to; ms += 10) {
    run.read(ms, first + (watts * 1000 * static_cast<std::uint64_t>(ms - from)), counter);
  }
}

TEST(Counters, AWrapIsCarried) {
  MemoryRun run = run_with({{.name = "package-0", .range = kWrap}});
  run.read(0, 4'000'000'000);
  run.read(500, 10'000);
  run.read(1000, 10'000);
  EXPECT_NEAR(run.profile().energy.value().joules, 294.98, 0.005);
}

TEST(Counters, AWrapWithNoRangeIsDroppedAndReported) {
  MemoryRun run = run_with({{.name = "package-0"}});
  run.read(0, 3'999'000'000);
  run.read(300, 4'000'000'000);
  run.read(600, 10'000);
  run.read(900, 2'010'000);
  const Profile profile = run.profile();
  EXPECT_NEAR(profile.energy.value().joules, 3, 1e-9);
  EXPECT_EQ(count_warnings(profile.warnings, "range is unknown"), 1);
  ASSERT_EQ(profile.domains[0].gaps.size(), 1);
  EXPECT_NEAR(profile.domains[0].gaps[0].start_seconds, 0.3, 1e-6);
  expect_conserved(profile);
}

TEST(Counters, AResetIsNotTakenForAWrap) {
  MemoryRun run = run_with({{.name = "package-0", .range = kWrap}});
  tick(run, 0, 500, 10, 1'000'000);
  tick(run, 510, 1020, 10);
  const Profile profile = run.profile();
  EXPECT_NEAR(profile.energy.value().joules, 9.9, 0.02);
  EXPECT_EQ(count_warnings(profile.warnings, "was reset"), 1);
}

TEST(Counters, AnEarlyResetOrOneBadReadingAddsNothing) {
  MemoryRun early = run_with({{.name = "package-0", .range = 262'143'328'850}});
  early.read(0, 100'000'000'000);
  tick(early, 10, 1020, 10);
  EXPECT_NEAR(early.profile().energy.value().joules, 9.9, 0.02);

  MemoryRun glitch = run_with({{.name = "package-0", .range = kWrap}});
  tick(glitch, 0, 500, 10, 900'000'000);
  glitch.read(510, 0);
  tick(glitch, 520, 1020, 10, 905'200'000);
  EXPECT_NEAR(glitch.profile().energy.value().joules, 9.8, 0.02);
}

TEST(Counters, MemoryDoesNotStandInForADeadPackage) {
  for (const int alive_ms : {0, 400}) {
    MemoryRun run = run_with({{.name = "package-0"}, {.name = "package-0/dram"}});
    run.span({run.layer(0, "late"), Phase::forward}, 700, 800);
    tick(run, 0, alive_ms, 50);
    run.read(1000, 50'000 * alive_ms);
    tick(run, 0, 1020, 3, 0, 1);
    const Profile profile = run.profile();
    EXPECT_EQ(profile.source, alive_ms > 0 ? Source::measured : Source::none);
    EXPECT_FALSE(profile.layers[1].total.energy);
    expect_conserved(profile);
  }
}

TEST(Counters, MirroredDiesCountOnceAndSeparateDiesAddUp) {
  const std::vector<CounterInfo> dies{{.name = "package-0-die-0", .twin_group = "package-0"},
                                      {.name = "package-0-die-1", .twin_group = "package-0"}};
  for (const auto& [offset, joules] : {std::pair{0U, 68.0}, {900'000'000U, 136.0}}) {
    MemoryRun run = run_with(dies);
    tick(run, 0, 1020, 68);
    tick(run, 0, 1020, 68, offset, 1);
    EXPECT_NEAR(run.profile().energy.value().joules, joules, 0.1);
  }
}

TEST(Counters, AFrozenOrVanishedCounterLeavesAGap) {
  for (const auto& [value, cause] :
       {std::pair{std::optional<std::uint64_t>{4'000'000}, "was frozen"},
        {std::nullopt, "could not be read"}}) {
    MemoryRun run = run_with({{.name = "package-0"}});
    run.span({run.layer(0, "late"), Phase::forward}, 700, 800);
    tick(run, 0, 400, 10);
    run.read(650, value);
    run.read(1000, value);
    const Results analysis = run.analyze();
    const Profile& profile = analysis.profile();
    EXPECT_NEAR(profile.energy.value().joules, 4, 1e-9);
    EXPECT_EQ(count_warnings(profile.warnings, cause), 1);
    EXPECT_NEAR(profile.domains[0].gaps.at(0).start_seconds, 0.4, 1e-6);
    EXPECT_FALSE(profile.layers[1].total.energy) << "Unknown is never zero";
    EXPECT_FALSE(analysis.passes("late", "forward").at(0).joules);
  }
}

TEST(Counters, EnergyIsLostInAGapUnlessTheCounterCatchesUp) {
  for (const auto& [resumes_at, joules] : {std::pair{7'000'000U, 10.0}, {3'100'000U, 6.1}}) {
    MemoryRun run = run_with({{.name = "package-0"}});
    tick(run, 0, 300, 10);
    run.read(310, std::nullopt);
    tick(run, 700, 1020, 10, resumes_at);
    const Profile profile = run.profile();
    EXPECT_NEAR(profile.energy.value().joules, joules, 0.02);
    EXPECT_EQ(profile.domains[0].gaps.at(0).energy_lost, joules < 10);
  }
}

TEST(Counters, WithNoMovingCounterCpuTimeGivesAnEstimateWithARange) {
  MemoryRun run =
      run_with({{.name = "package-0"}, {.name = "cpu", .quantity = Quantity::cpu_nanoseconds}});
  tick(run, 0, 1000, 0);
  tick(run, 0, 1000, 2000, 0, 1);  // Two busy cores.
  const Profile profile = run.profile();
  EXPECT_EQ(profile.source, Source::estimated);
  EXPECT_NEAR(profile.energy.value().joules, 16, 1e-9);
  EXPECT_NEAR(profile.energy.value().low, 4, 1e-9);
  EXPECT_NEAR(profile.layers[0].total.energy.value().high, 64, 1e-6);
  EXPECT_EQ(count_warnings(profile.warnings, "frozen"), 1);
  EXPECT_FALSE(profile.domains.at(1).joules);
  EXPECT_NEAR(run.analyze({.watts_per_core = 3}).profile().energy.value().joules, 6, 1e-9);
  EXPECT_THROW(static_cast<void>(run.analyze({.watts_per_core = -3})), Error);
}

TEST(Counters, BeingDescheduledDoesNotMoveAnEstimateBetweenBriefLayers) {
  std::mt19937 random{1};
  MemoryRun run{4000};
  run.about.counters = {{.name = "cpu", .quantity = Quantity::cpu_nanoseconds}};
  const LayerId steady = run.layer(run.layer(kNoLayer, ""), "steady", "A");
  const LayerId preempted = run.layer(0, "preempted", "B");
  std::uint64_t cpu = 0;
  for (double ms = 0; ms < 4000; cpu += 1'000'000) {
    if (cpu % 8'000'000 == 0) run.read(ms, cpu);
    const double end = ms + 1 + (random() % 20 == 0 ? 3 : 0);
    run.span({steady, Phase::forward}, ms, ms + 0.1);
    run.span({preempted, Phase::forward}, ms + 0.1, end);
    ms = end;
  }
  run.read(4000, cpu);
  EXPECT_NEAR(run.profile().layers[1].total.share.value(), 0.1, 0.02);
}

TEST(Counters, IdlePowerIsShownWhereTheProcessRests) {
  MemoryRun run{2000};
  run.about.counters = {{.name = "package-0"},
                        {.name = "cpu", .quantity = Quantity::cpu_nanoseconds}};
  run.span({run.layer(kNoLayer, ""), Phase::forward}, 0, 1000);
  tick(run, 0, 990, 100);
  tick(run, 1000, 2020, 15, 100'000'000);
  tick(run, 0, 990, 1000, 0, 1);
  tick(run, 1000, 2000, 0, 1'000'000'000, 1);
  const Profile profile = run.profile();
  EXPECT_NEAR(profile.idle_watts.value(), 15, 0.2);
  EXPECT_NEAR(outside(profile, Activity::idle).seconds, 1, 0.01);
}

TEST(Counters, AnyReadingsConserveEnergyAndKeepIntervalsInOrder) {
  std::mt19937 random{7};
  for (int round = 0; round < 150; ++round) {
    const auto ms = static_cast<double>(1 + (random() % 600));
    MemoryRun run = run_with(
        {{.name = "package-0", .range = round % 2 == 0 ? std::optional{kWrap} : std::nullopt}}, ms);
    run.span({run.layer(0, "child"), Phase::backward}, ms / 3, ms / 2);
    std::uint64_t value = kWrap - 3'000'000;
    for (double time = 0; time < ms + 30;) {
      value = (value + (random() % 3 == 0 ? 0 : random() % 500'000)) % kWrap;
      run.read(time, random() % 10 == 0 ? std::nullopt : std::optional{value});
      time += static_cast<double>(random() % (random() % 20 == 0 ? 400 : 25));
    }
    const Profile profile = run.profile();
    expect_conserved(profile);
    for (const Layer& layer : profile.layers) {
      const Energy energy = layer.total.energy.value_or(Energy{});
      EXPECT_TRUE(0 <= energy.low && energy.low <= energy.joules && energy.joules <= energy.high)
          << round;
    }
  }
}

}  // namespace
}  // namespace layerwatt::test
