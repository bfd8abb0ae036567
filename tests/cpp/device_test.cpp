// Timing on a device, through the real loading code and a simulated driver.
#include <dlfcn.h>

#include <random>
#include <thread>

#include "base/error.hpp"
#include "paths.hpp"
#include "session/session.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

class Cuda : public testing::Test {
 protected:
  template <typename Result, typename... Arguments>
  Result call(const char* name, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(::dlsym(library_, name))(arguments...);
  }

  void TearDown() override {
    session_.stop();
    EXPECT_EQ(call<int>("cuda_stand_in_loose_ends"), 0);
    for (const int device : {0, 1}) call<void>("cuda_stand_in_lose", device, false);
  }

  DeviceRecorder& open(int device) {
    for (LayerId id = 0; id < 3; ++id) {
      session_.define(id, {id == 0 ? kNoLayer : 0, std::to_string(id), "Layer"});
    }
    return *session_.devices().add({cuda_uuid(device), "cuda"}, cuda_clock(device));
  }

  /// One call of a layer that launches one kernel and does not wait for it.
  void run(DeviceRecorder& recorder, LayerId layer, int device, DeviceClock::Stream stream,
           Nanos length) {
    Track track{session_.recorder()};
    track.enter({layer, Phase::forward});
    const auto lane = recorder.enter({layer, Phase::forward}, this, stream);
    call<Nanos>("cuda_stand_in_launch", device, stream, length);
    if (lane) recorder.exit(*lane);
  }

  Profile finish() {
    session_.stop();
    return Results{session_.snapshot()}.profile();
  }

  static double device_ms(const Profile& profile, std::size_t row) {
    return *profile.layers.at(row).in(Phase::forward)->device_seconds * 1000;
  }

  void* library_ = ::dlopen(STAND_INS "/cuda.so", RTLD_NOW);
  TempFolder sysfs_;
  Session session_{{.sensors = {.sysfs = sysfs_.path(), .leave_out_gpu = true}}};
};

TEST_F(Cuda, LayersGetTheirKernelsTimeOnEveryStreamAndDevice) {
  DeviceRecorder& first = open(0);
  DeviceRecorder& second = open(1);
  // The queues start full, so that the devices lag behind the host.
  call<Nanos>("cuda_stand_in_launch", 0, DeviceClock::Stream{0}, 300 * kMillisecond);
  call<Nanos>("cuda_stand_in_launch", 0, DeviceClock::Stream{7}, 300 * kMillisecond);
  call<Nanos>("cuda_stand_in_launch", 1, DeviceClock::Stream{0}, 300 * kMillisecond);
  std::mt19937 random{1};
  std::array<double, 3> truth{};
  double host_ms = 0;  // Should a queue run empty, a span also has the time that the host took.
  for (int i = 0; i < 200; ++i) {
    const auto layer = static_cast<LayerId>(1 + (random() % 2));
    const auto place = random() % 3;
    const auto length = static_cast<Nanos>(layer * (random() % 4000) * kMicrosecond);
    const Nanos start = now();
    run(place == 2 ? second : first, layer, place == 2 ? 1 : 0, place == 1 ? 7 : 0, length);
    host_ms += to_seconds(now() - start) * 1000;
    truth[layer] += to_seconds(length) * 1000;
  }
  const Profile profile = finish();
  EXPECT_NEAR(device_ms(profile, 1), truth[1], (0.01 * truth[1]) + host_ms);
  EXPECT_NEAR(device_ms(profile, 2), truth[2], (0.01 * truth[2]) + host_ms);
  EXPECT_NEAR(device_ms(profile, 0), device_ms(profile, 1) + device_ms(profile, 2), 1e-6);
  EXPECT_GT(profile.seconds, 0.4);  // The run lasted until the work was done.
  EXPECT_EQ(cuda_uuid(1), "GPU-a1000000-1111-2222-3333-444444444444");
  EXPECT_THROW(cuda_clock(5), Error);
}

TEST_F(Cuda, ThreadsAndStreamsThatComeAndGoAreAllTimed) {
  DeviceRecorder& recorder = open(0);
  double host_ms = 0;
  for (DeviceClock::Stream stream = 1; stream <= 3 * kMaxLanes; ++stream) {
    const Nanos start = now();
    std::thread{[&] { run(recorder, 1, 0, stream, 2 * kMillisecond); }}.join();
    host_ms += to_seconds(now() - start) * 1000;
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
  }
  const Profile profile = finish();
  EXPECT_NEAR(device_ms(profile, 1), 6.0 * kMaxLanes, (0.01 * 6 * kMaxLanes) + host_ms);
  EXPECT_EQ(count_warnings(profile.warnings, "could not be timed"), 0);
}

TEST_F(Cuda, AGraphCaptureIsLeftAlone) {
  DeviceRecorder& recorder = open(0);
  run(recorder, 1, 0, 0, 20 * kMillisecond);
  call<void>("cuda_stand_in_capture", DeviceClock::Stream{7}, true);
  run(recorder, 2, 0, 7, 0);
  std::this_thread::sleep_for(std::chrono::milliseconds{120});
  call<void>("cuda_stand_in_capture", DeviceClock::Stream{7}, false);
  const Profile profile = finish();
  EXPECT_GE(device_ms(profile, 1), 19.9);
  EXPECT_EQ(count_warnings(profile.warnings, "could not be timed"), 1);
}

TEST_F(Cuda, ALostDeviceHangsNothing) {
  DeviceRecorder& recorder = open(0);
  run(recorder, 1, 0, 0, 1000 * kSecond);
  call<void>("cuda_stand_in_lose", 0, true);
  run(recorder, 2, 0, 0, kMillisecond);
  const Profile profile = finish();
  EXPECT_EQ(profile.layers.at(2).in(Phase::forward)->calls, 1);
  EXPECT_EQ(count_warnings(profile.warnings, "could not be timed"), 1);
}

TEST_F(Cuda, AdjoiningEdgesShareAStampOnlyWithinALane) {
  DeviceRecorder recorder{cuda_clock(0)};
  for (const DeviceClock::Stream stream : {0, 7}) {
    call<Nanos>("cuda_stand_in_launch", 0, stream, 200 * kMillisecond);
  }
  std::mt19937 random{2};
  std::array<Nanos, 2> truth{};
  DeviceClock::Stream last = 1;
  int records = call<int>("cuda_stand_in_records");
  for (int i = 0; i < 100; ++i) {
    const LayerId layer = random() % 2;
    const DeviceClock::Stream stream = random() % 3 == 0 ? 7 : 0;
    const auto length = static_cast<Nanos>(random() % 500) * kMicrosecond;
    const auto lane = recorder.enter({layer, Phase::forward}, this, stream, true);
    call<Nanos>("cuda_stand_in_launch", 0, stream, length);
    recorder.exit(*lane);
    truth[layer] += length;
    records += std::exchange(last, stream) == stream ? 1 : 2;
  }
  EXPECT_EQ(call<int>("cuda_stand_in_records"), records);
  std::vector<Event> events;
  while (events.size() < 200) {
    recorder.read();
    recorder.take(events);
  }
  std::array<Event, 2> entered{};
  for (const Event& event : events) {
    Event& entry = entered.at(event.lane);
    if (event.kind == EventKind::enter) entry = event;
    if (event.kind == EventKind::exit) {
      truth[Site::at(entry.value).layer()] -= event.time - entry.time;
    }
  }
  for (const Nanos rest : truth) EXPECT_LT(std::abs(rest), kMillisecond);
}

TEST_F(Cuda, AFullRingDropsWholeSpans) {
  DeviceRecorder recorder{cuda_clock(0), 8};
  const auto outer = recorder.enter({0, Phase::forward}, this, 0);
  for (int i = 0; i < 10; ++i) run(recorder, 1, 0, 0, 0);
  recorder.exit(*outer);
  std::this_thread::sleep_for(std::chrono::milliseconds{5});
  while (!recorder.read()) std::this_thread::yield();
  std::vector<Event> events;
  while (events.size() < 8) {
    recorder.read();
    recorder.take(events);
  }
  EXPECT_EQ(std::ranges::count(events, EventKind::exit, &Event::kind), 4);
  EXPECT_EQ(recorder.dropped(), 7);
}

}  // namespace
}  // namespace layerwatt::test
