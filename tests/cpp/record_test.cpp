#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <random>
#include <thread>

#include "record/origins.hpp"
#include "record/recorder.hpp"
#include "record/step_sampler.hpp"

namespace layerwatt {
namespace {

std::size_t count_balanced_spans(const std::vector<Event>& events) {
  std::map<std::uint16_t, int> depths;
  std::size_t spans = 0;
  for (const Event& event : events) {
    spans += event.kind == EventKind::enter ? 1 : 0;
    depths[event.lane] += event.kind == EventKind::enter ? 1 : -1;
    EXPECT_GE(depths[event.lane], 0);
  }
  for (const auto& [lane, depth] : depths) EXPECT_EQ(depth, 0) << "lane " << lane;
  return spans;
}

TEST(Recorder, AFullRingDropsWholeSpansAndCountsThem) {
  Recorder recorder{16};
  Track track{recorder};
  for (int i = 0; i < 20; ++i) track.enter(Activity::loss);
  for (int i = 0; i < 20; ++i) track.exit();
  std::vector<Event> events;
  recorder.drain(now() + 1, events);
  EXPECT_EQ(count_balanced_spans(events), 8);
  EXPECT_EQ(recorder.dropped(), 12);
}

TEST(Recorder, EverySpanOfManyThreadsIsDrainedOrCounted) {
  constexpr std::size_t kThreads = 6;
  constexpr std::size_t kRounds = 3000;
  Recorder recorder{256};
  std::atomic<std::size_t> finished = 0;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (std::size_t i = 0; i < kThreads; ++i) {
    threads.emplace_back([&] {
      Track track{recorder};
      for (std::size_t round = 0; round < kRounds; ++round) {
        track.enter({0, Phase::forward});
        track.enter({1, Phase::forward});
        track.exit();
        track.exit();
        std::this_thread::yield();
      }
      ++finished;
    });
  }
  std::vector<Event> all;
  for (bool last = false; !last;) {
    last = finished == kThreads;
    std::vector<Event> events;
    recorder.drain(now() + 1, events);
    EXPECT_TRUE(std::ranges::is_sorted(events, {}, &Event::time));
    all.insert(all.end(), events.begin(), events.end());
  }
  EXPECT_EQ(count_balanced_spans(all) + recorder.dropped(), 2 * kThreads * kRounds);
}

TEST(Recorder, ThreadsThatComeAndGoShareALane) {
  Recorder recorder;
  for (std::size_t i = 0; i < 2 * kMaxLanes; ++i) {
    std::thread{[&] { Track{recorder}.enter(Activity::input); }}.join();
  }
  std::vector<Event> events;
  recorder.drain(now() + 1, events);
  EXPECT_EQ(count_balanced_spans(events), 2 * kMaxLanes);
}

TEST(StepSampler, KeepsToAnyShareInStretchesThatFavourNoPartOfAnEpoch) {
  std::mt19937 random{5};
  for (int trial = 0; trial < 20; ++trial) {
    const double share = std::uniform_real_distribution{0.02, 0.98}(random);
    constexpr int kSteps = 100'000;
    StepSampler sampler{share};
    std::array<double, 4> recorded{};
    double stretches = 0;
    bool last = false;
    for (int step = 0; step < kSteps; ++step) {
      const Nanos time = 100 * kMillisecond * step;
      const bool wanted = sampler.wants(3, time);
      ASSERT_EQ(sampler.wants(0, time), wanted);
      recorded.at(step % recorded.size()) += wanted ? 1 : 0;
      stretches += wanted && !last ? 1 : 0;
      last = wanted;
    }
    for (const double count : recorded) EXPECT_NEAR(count / kSteps * 4 / share, 1, 0.05) << share;
    EXPECT_GT(share * kSteps / stretches, 12) << share;
  }
}

TEST(Origins, EveryNodeBelongsToTheInnermostCallThatWasOpen) {
  std::mt19937 random{3};
  Origins origins;
  std::vector<std::pair<Origins::CallId, LayerId>> open{{Origins::kNoCall, kNoLayer}};
  std::vector<LayerId> makers;
  for (LayerId step = 0; step < 5000; ++step) {
    const auto choice = random() % 7;
    if (choice < 2) {
      open.emplace_back(origins.open({step, Phase::forward}, open.back().first, makers.size()),
                        step);
    } else if (choice < 5 && open.size() > 1) {
      origins.close(open.back().first, makers.size());
      open.pop_back();
    } else {
      makers.push_back(open.back().second);
    }
  }
  for (std::size_t node = 0; node < makers.size(); ++node) {
    const Origins::Call* call = origins.find(origins.owner(node));
    EXPECT_EQ(call != nullptr ? call->site.layer() : kNoLayer, makers[node]) << node;
  }
}

TEST(Origins, OldCallsAreForgottenButNotToMakeRoomForCallsWithoutNodes) {
  Origins origins{4};
  origins.close(origins.open({}, Origins::kNoCall, 0), 1);
  for (int i = 0; i < 100; ++i) origins.close(origins.open({}, Origins::kNoCall, 1), 1);
  EXPECT_NE(origins.owner(0), Origins::kNoCall);
  for (Origins::Sequence node = 1; node < 9; ++node) {
    origins.close(origins.open({}, Origins::kNoCall, node), node + 1);
  }
  EXPECT_TRUE(origins.forgotten(0));
  EXPECT_EQ(origins.owner(0), Origins::kNoCall);
  EXPECT_FALSE(origins.forgotten(8));
}

}  // namespace
}  // namespace layerwatt
