// NVIDIA GPUs, through the real loader and sampler and a stand-in for the driver's library.
#include <dlfcn.h>

#include <random>
#include <set>
#include <thread>

#include "paths.hpp"
#include "sensors/discovery.hpp"
#include "sensors/polling/disturbance.hpp"
#include "sensors/polling/sampler.hpp"
#include "sensors/polling/sparse_schedule.hpp"
#include "sensors/visible.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

using Texts = std::vector<std::string>;

class Nvml : public testing::Test {
 protected:
  template <typename Function>
  Function* control(const char* name) {
    return reinterpret_cast<Function*>(::dlsym(::dlopen(options.library.c_str(), RTLD_NOW), name));
  }
  void configure(const char* setup) {
    control<void(const char*)>("nvml_stand_in_configure")(setup);
  }
  Sensors find(const char* setup, std::optional<std::string> visible = {}) {
    configure(setup);
    options.visible = std::move(visible);
    return find_nvml(options);
  }
  std::uint64_t calls(unsigned gpu, const char* sensor) {
    return control<std::uint64_t(unsigned, const char*)>("nvml_stand_in_calls")(gpu, sensor);
  }
  /// The GPUs that were chosen, by NVML's index.
  std::string chosen(const char* setup, const char* visible) {
    std::string indices;
    for (const DeviceState& gpu : find(setup, visible).gpus) indices += gpu.name.at(4);
    return indices;
  }
  static Texts methods(const Sensors& sensors) {
    Texts found;
    for (const auto& counter : sensors.counters) found.push_back(counter->info().sensor);
    return found;
  }
  static void pause(int ms) { std::this_thread::sleep_for(std::chrono::milliseconds{ms}); }

  NvmlOptions options{.library = STAND_INS "/nvml.so", .bus_order = false};
};

TEST_F(Nvml, GivesTheCounterAndThenPower) {
  const Sensors sensors = find("watts=250 noise=0");
  ASSERT_EQ(methods(sensors), (Texts{"NVML's energy counter", "NVML's instant power"}));
  for (const auto& counter : sensors.counters) {
    EXPECT_EQ(counter->info().name, "gpu-0 (NVIDIA A100)");
    EXPECT_EQ(counter->info().device, "GPU-a0000000-1111-2222-3333-444444444444");
    EXPECT_EQ(counter->info().component, Component::gpu);
  }
  EXPECT_EQ(sensors.counters[1]->read(), 250'000'000);
  EXPECT_EQ(calls(0, "instant"), 0) << "The plain call is as good, and harmless.";
  EXPECT_TRUE(sensors.problems.empty());
}

TEST_F(Nvml, UnsupportedCallsLeaveTheOthers) {
  EXPECT_EQ(methods(find("energy=0")), Texts{"NVML's instant power"});
  const Sensors hopper = find("hopper=1 energy=0 noise=0");
  ASSERT_EQ(methods(hopper), (Texts{"NVML's instant power", "NVML's average power"}));
  EXPECT_EQ(hopper.counters[0]->read(), 100'000'000);
  EXPECT_EQ(hopper.counters[1]->info().window, kSecond);
  EXPECT_EQ(methods(find("hopper=1 instant=0")),
            (Texts{"NVML's energy counter", "NVML's average power"}));
  const Sensors none = find("energy=0 power=0");
  EXPECT_TRUE(none.counters.empty());
  EXPECT_EQ(count_warnings(none.problems, "Not Supported"), 1);
}

TEST_F(Nvml, OnlyVisibleGpusAreRead) {
  EXPECT_EQ(find("gpus=8").counters.size(), 16);
  EXPECT_EQ(chosen("gpus=8", "5"), "5");
  for (unsigned gpu = 0; gpu < 8; ++gpu) EXPECT_EQ(calls(gpu, "energy") > 0, gpu == 5);
  EXPECT_EQ(chosen("gpus=8", "GPU-a3000000-1111-2222-3333-444444444444"), "3");
  EXPECT_EQ(chosen("gpus=8", "GPU-a6,GPU-a1"), "61");
  EXPECT_EQ(chosen("gpus=8 mig=3", "MIG-b4200000-1111-2222-3333-444444444444"), "4");
  EXPECT_EQ(chosen("gpus=8 mig=3", "MIG-GPU-a2000000-1111-2222-3333-444444444444/1/0"), "2");
  EXPECT_EQ(chosen("gpus=8 mig=3", "MIG-b40,MIG-b41"), "4");
  EXPECT_EQ(count_warnings(find("mig=2", "MIG-b01").remarks, "whole board"), 1);
  EXPECT_EQ(chosen("gpus=8", "2, 0,-1,1"), "20");
  for (const char* none : {"", "-1", "8", "GPU-a", "NoDevFiles"}) {
    EXPECT_EQ(chosen("gpus=8", none), "") << none;
  }
}

TEST_F(Nvml, AnIndexIsCudasAndNotNvmls) {
  EXPECT_EQ(chosen("gpus=8 reversed=1", "1"), "6");
  EXPECT_EQ(chosen("gpus=3 denied=0", "0"), "1");
  EXPECT_EQ(chosen("gpus=3 mixed=1", "0"), "012");
  EXPECT_EQ(count_warnings(find("gpus=3 mixed=1", "0").remarks, "PCI_BUS_ID"), 1);
  EXPECT_EQ(chosen("gpus=3 mixed=1", "GPU-a2"), "2");
  options.bus_order = true;
  EXPECT_EQ(chosen("gpus=3 mixed=1", "0"), "0");
}

TEST_F(Nvml, ABrokenDriverGivesOneMessageAndAnAbsentOneNone) {
  EXPECT_EQ(count_warnings(find("init=18").problems, "version mismatch"), 1);
  EXPECT_TRUE(find("init=9").problems.empty());
  const Sensors lost = find("gpus=2 lost=0");
  EXPECT_EQ(count_warnings(lost.problems, "gpu-0: NVML says \"GPU is lost\""), 1);
  EXPECT_EQ(lost.gpus.size(), 1);
  options.patience = 20 * kMillisecond;
  EXPECT_EQ(count_warnings(find("init_ms=3600000").problems, "did not answer"), 1);
  options = {.library = "libnvidia-absent.so.1", .visible = {}};
  const Sensors absent = find_nvml(options);
  EXPECT_TRUE(absent.problems.empty());
  EXPECT_EQ(count_warnings(absent.unused, "install its driver"), 1);
}

TEST_F(Nvml, TheSamplerFollowsPowerAndEnergyWithFewCalls) {
  Sampler sampler{find("gpus=2").counters};
  const Nanos start = now();
  control<void(unsigned, Nanos, double)>("nvml_stand_in_set_watts")(1, start, 300);
  std::vector<Reading> readings;
  std::array<std::set<std::uint64_t>, 4> values;
  const auto has_seen_enough = [&] {
    return values[0].size() >= 15 && values[1].contains(100'100'000) &&
           values[3].contains(300'100'000);
  };
  while (!has_seen_enough()) {
    ASSERT_LT(now() - start, 120 * kSecond);
    pause(1);
    for (const Reading& reading : sampler.take()) {
      readings.push_back(reading);
      values.at(reading.counter).insert(reading.value.value());
    }
  }
  EXPECT_TRUE(std::ranges::is_sorted(readings, {}, &Reading::time));
  // Each update of the first GPU's counter is 10 J.
  for (const auto value : values[0]) EXPECT_EQ((value - *values[0].begin()) % 10'000'000, 0);
  EXPECT_EQ(*values[1].rbegin(), 100'100'000);
  EXPECT_EQ(*values[3].rbegin(), 300'100'000);
  EXPECT_LT(calls(0, "energy"), (now() - start) / (4 * kMillisecond));
  EXPECT_TRUE(sampler.take_warnings().empty());
}

TEST_F(Nvml, PollsThatCorruptTheCounterStop) {
  Sampler sampler{find("hopper=1 lossy_ms=10").counters};
  Diagnostics warnings;
  for (int tries = 0; warnings.empty() && tries < 1500; ++tries) {
    pause(50);
    warnings = sampler.take_warnings();
  }
  ASSERT_EQ(count_warnings(warnings, "NVML's average power is read instead"), 1);
  const auto harmful = calls(0, "energy") + calls(0, "instant");
  const auto harmless = calls(0, "power");
  sampler.settle();
  EXPECT_EQ(calls(0, "energy") + calls(0, "instant"), harmful);
  EXPECT_GT(calls(0, "power"), harmless);
}

TEST_F(Nvml, ALostOrHungGpuHoldsUpNothingElse) {
  Sensors sensors = find("gpus=3");
  const TempFolder folder;
  write_file(folder.path() / "energy_uj", "1\n");
  sensors.counters.push_back(file_counter({.origin = folder.path() / "energy_uj"}));
  std::vector<Reading> readings;
  {
    Sampler sampler{std::move(sensors.counters)};
    configure("gpus=3 lost=0 hung=1");
    sampler.settle();  // After it, every read that began before the faults has ended.
    sampler.take();
    write_file(folder.path() / "energy_uj", "2\n");
    sampler.settle();
    readings = sampler.take();
  }
  configure("");
  std::map<std::uint32_t, std::optional<std::uint64_t>> last;
  for (const Reading& reading : readings) last[reading.counter] = reading.value;
  EXPECT_FALSE(last.at(0));
  EXPECT_FALSE(last.contains(2));
  EXPECT_TRUE(last.at(4));
  EXPECT_EQ(last.at(6), 2);
}

TEST(Visible, AnyMixOfIndicesAndUuidsGivesThoseGpusInOrder) {
  std::vector<GpuNames> gpus;
  for (char digit = '0'; digit < '8'; ++digit) {
    gpus.push_back(
        {std::string{"GPU-"} + digit + "abcdef", std::string{"MIG-"} + digit + "123456"});
  }
  std::minstd_rand random{1};
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::size_t> wanted{0, 1, 2, 3, 4, 5, 6, 7};
    std::ranges::shuffle(wanted, random);
    wanted.resize(random() % 9);
    std::string list;
    for (const std::size_t gpu : wanted) {
      const std::size_t form = random() % 3;
      list +=
          (form == 2 ? std::to_string(gpu) : gpus[gpu][form].substr(0, 5 + (random() % 7))) + ",";
    }
    EXPECT_EQ(select_visible(list + "GPU-9,0", gpus).gpus, wanted) << list;
  }
}

TEST(SparseSchedule, BracketsEachUpdateTightlyWithAFewPolls) {
  for (const Nanos period : {20 * kMillisecond, 100 * kMillisecond, 104 * kMillisecond}) {
    PollSchedule learnt{0};
    SparseSchedule schedule;
    int polls = 0;
    std::vector<Nanos> brackets;
    for (Nanos time = 0; time < 300 * period; ++polls) {
      const Nanos before = std::exchange(time, time + schedule.wait(learnt, time));
      if (before / period == time / period) continue;
      learnt.changed(time);
      schedule.note_update(brackets.emplace_back(time - before));
    }
    std::ranges::sort(brackets);
    EXPECT_GE(brackets.size(), 299) << period;
    EXPECT_LE(brackets[brackets.size() * 95 / 100], 3 * kMillisecond) << period;
    EXPECT_LT(polls, 300 * 7) << period;
  }
}

/// Ten simulated seconds at a true 129 W. `shown(is_testing)` is the share that the counter gains.
template <typename Power, typename Shown>
std::optional<double> verdict_on(Power watts, Shown shown) {
  DisturbanceCheck check{0};
  double joules = 0;
  for (Nanos time = 0; time < 10 * kSecond; time += 100 * kMillisecond) {
    joules += 12.9 * shown(check.is_testing());
    check.saw_power({time, time, static_cast<std::uint64_t>(watts(to_seconds(time)) * 1e6)});
    check.saw_energy({time, time, static_cast<std::uint64_t>(joules * 1e6)});
  }
  return check.verdict();
}

TEST(DisturbanceCheck, BlamesPollsOnlyIfHardPollsAllButStopTheCounter) {
  const auto steady = [](double) { return 129; };
  EXPECT_NEAR(verdict_on(steady, [](bool hard) { return hard ? 0.1 : 0.7; }).value(), 0.1, 0.01);
  EXPECT_FALSE(verdict_on(steady, [](bool) { return 187.0 / 327; }));
  // A power sensor that samples a quarter of the time may see only the busy part of each step.
  for (const double beat : {0.5, 1.0, 2.0, 20.0}) {
    const auto aliased = [&](double time) { return std::fmod(time, 2 * beat) < beat ? 192 : 66; };
    EXPECT_FALSE(verdict_on(aliased, [](bool) { return 1.0; })) << beat;
  }
}

}  // namespace
}  // namespace layerwatt::test
