// The live parts together, on real threads and a real file.
#include "session/session.hpp"

#include <thread>

#include "runfile/reader.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

std::uint64_t calls_in(std::shared_ptr<const Run> run) {
  const Profile profile = Results{std::move(run)}.profile();
  expect_conserved(profile);
  return profile.layers.empty() ? 0 : profile.layers[0].in(Phase::forward).value().calls;
}

TEST(Session, RecordsManyThreadsAndCanBeReadMeanwhile) {
  const TempFolder folder;
  Session session{
      {.path = folder.path() / "run", .sensors = {.sysfs = folder.path(), .leave_out_gpu = true}}};
  session.define(0, {.type = "Net"});
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&] {
        for (int call = 0; call < 500; ++call) Track{session.recorder()}.enter({0, Phase::forward});
        EXPECT_GE(calls_in(session.snapshot()), 500);
      });
    }
  }
  session.stop();
  session.stop();
  EXPECT_EQ(calls_in(session.snapshot()), 2000);
  EXPECT_EQ(calls_in(runfile::open_run(folder.path() / "run")), 2000);
}

// Under ThreadSanitizer, this fails if `stop` writes without the writer's lock.
TEST(Session, CanBeAskedForFailuresWhileItStops) {
  const TempFolder sysfs;
  Session session{{.sensors = {.sysfs = sysfs.path(), .leave_out_gpu = true}}};
  const std::jthread asker{[&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_FALSE(session.write_failure());
  }};
  session.define(0, {.type = "Net"});
  Track{session.recorder()}.enter({0, Phase::forward});
  session.stop();
  EXPECT_EQ(calls_in(session.snapshot()), 1);
}

TEST(Session, MeasuresACounterThatWrapsWhileItRuns) {
  const TempFolder sysfs;
  const fs::path zone = sysfs.path() / "class/powercap/intel-rapl:0";
  write_file(zone / "name", "package-0\n");
  write_file(zone / "max_energy_range_uj", "4294967296\n");
  write_file(zone / "energy_uj", "4000000000\n");
  Session session{{.sensors = {.sysfs = sysfs.path(), .leave_out_gpu = true}}};
  write_file(zone / "next", "10000\n");
  fs::rename(zone / "next", zone / "energy_uj");
  std::this_thread::sleep_for(std::chrono::milliseconds{20});
  session.stop();
  const Profile profile = Results{session.snapshot()}.profile();
  EXPECT_EQ(profile.source, Source::measured);
  EXPECT_NEAR(profile.energy.value().joules, 294.98, 0.005);
}

}  // namespace
}  // namespace layerwatt::test
