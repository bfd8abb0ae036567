// The capture under a scripted engine, whose backward passes run on several threads at once.
#include "capture/capture.hpp"

#include <barrier>
#include <random>
#include <thread>

#include "results/results.hpp"
#include "runfile/batches.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

using capture::Capture;
using capture::Engine;
using v1::detail::Nature;
using v1::detail::Values;
using v1::detail::Wrapping;

/// A product of two square matrices.
class SquareProduct final : public capture::Call {
 public:
  explicit SquareProduct(std::int64_t side, Wrapping wrapping = Wrapping::none)
      : shape_{side, side}, wrapping_{wrapping} {}

  [[nodiscard]] const void* id() const override { return this; }
  [[nodiscard]] const char* name() const override { return "aten::mm"; }
  [[nodiscard]] Nature nature() const override { return Nature::opaque; }
  [[nodiscard]] bool makes_graph() const override { return false; }
  [[nodiscard]] Wrapping wrapping() const override { return wrapping_; }
  void arguments(Values& values) const override {
    results(values);
    results(values);
  }
  void results(Values& values) const override { values.tensor({shape_.data(), 2}); }
  [[nodiscard]] v1::detail::Sizes argument_sizes() const override { return {}; }
  [[nodiscard]] v1::detail::Sizes result_sizes() const override { return {}; }

 private:
  std::array<std::int64_t, 2> shape_;
  Wrapping wrapping_;
};

class ThreadedEngine final : public Engine {
 public:
  void listen(const Listener& /*listener*/) noexcept override {}
  void watch(bool operators, bool /*nodes*/) noexcept override { watched = operators; }
  std::uint64_t thread() noexcept override {
    thread_local const std::uint64_t number = ++threads;
    return number;
  }
  std::uint64_t next_node() noexcept override { return nodes; }
  Mode mode() noexcept override { return {1}; }
  std::uint64_t signature(void* /*tensor*/) noexcept override { return 0; }
  v1::detail::Storage reserve(void* /*tensor*/) noexcept override { return {}; }
  void release(const void* /*storage*/) noexcept override {}

  /// Gives whether it was reported.
  static bool multiply(std::int64_t side) {
    const SquareProduct call{side};
    if (!watched) return false;
    Capture::listener().begin_operator(call);
    Capture::listener().end_operator(call);
    return true;
  }
  capture::Node make_node() { return {thread(), nodes++, "MmBackward0"}; }
  static void run(const capture::Node& node, const auto& work) {
    watched = false;
    Capture::listener().begin_node(node);
    work();
    Capture::listener().end_node();
  }

 private:
  static inline std::atomic<std::uint64_t> threads = 0;
  static inline thread_local std::uint64_t nodes = 0;
  static inline thread_local bool watched = false;
};

/// A model with two children.
class CaptureTest : public testing::Test {
 protected:
  void SetUp() override {
    for (LayerId id = 0; id < 3; ++id) {
      session.define(id, {id == 0 ? kNoLayer : 0, id == 0 ? "" : std::to_string(id), "Layer"});
      capture->set_parent(id, id == 0 ? kNoLayer : 0);
    }
  }
  void TearDown() override { capture->close(); }

  void call(LayerId layer, const auto& work, std::uint64_t key = 0) {
    capture->enter_module({layer + 1, capture::Role::layer, layer, false, key});
    work();
    capture->leave(layer + 1, std::span<void* const>{});
  }
  Profile finish() {
    capture->close();
    session.stop();
    return Results{session.snapshot()}.profile();
  }

  static constexpr capture::Token kPass = 100;
  Session session{{.sensors = {.leave_out_gpu = true}}};
  ThreadedEngine engine;
  std::shared_ptr<Capture> capture = Capture::open(session, engine, capture::OperatorNames{});
};

TEST_F(CaptureTest, WorkersThatRunAtOnceKeepTheirOwnSpans) {
  constexpr int kSteps = 20;
  for (int step = 0; step < kSteps; ++step) {
    std::array<capture::Node, 2> nodes;
    call(0, [&] {
      for (LayerId child = 1; child <= 2; ++child) {
        call(child, [&] { nodes[child - 1] = engine.make_node(); });
      }
    });
    capture->begin_backward({.token = kPass, .one_thread = false});
    std::barrier both{2};
    const auto work = [&](std::size_t child) {
      if (child == 1) both.arrive_and_wait();
      ThreadedEngine::run(nodes[child], [&] {
        if (child == 0) both.arrive_and_wait();
        both.arrive_and_wait();
        ThreadedEngine::multiply(2 + static_cast<std::int64_t>(child));
      });
    };
    {
      const std::jthread first{work, 0};
      const std::jthread second{work, 1};
    }
    capture->end_backward(kPass);
  }
  const Profile profile = finish();
  const std::array<double, 3> macs{8 + 27, 8, 27};
  for (std::size_t layer = 0; layer < 3; ++layer) {
    const PhaseCost& cost = *profile.layers[layer].in(Phase::backward);
    EXPECT_EQ(cost.calls, kSteps) << layer;
    EXPECT_EQ(cost.work->macs, kSteps * macs[layer]) << layer;
  }
}

TEST_F(CaptureTest, ClosingWhileAWorkerRunsNodesIsHarmless) {
  capture::Node node;
  call(1, [&] { node = engine.make_node(); });
  capture->begin_backward({.token = kPass, .one_thread = false});
  std::atomic<int> runs = 0;
  const std::jthread worker{[&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++runs) {
      ThreadedEngine::run(node, [] { ThreadedEngine::multiply(2); });
    }
  }};
  while (runs < 100) std::this_thread::yield();
  EXPECT_GE(finish().layers[1].in(Phase::backward)->work->macs, 800);
  capture->end_backward(kPass);
}

TEST_F(CaptureTest, KnownWorkIsReusedAndOtherWorkIsNot) {
  std::mt19937 random{1};
  double truth = 0;
  int reported = 0;
  for (int round = 0; round < 500; ++round) {
    const std::int64_t side = 1 + static_cast<std::int64_t>(random() % 5);
    truth += static_cast<double>(side * side * side);
    call(1, [&] { reported += ThreadedEngine::multiply(side) ? 1 : 0; }, side);
    call(2, [&] { ThreadedEngine::multiply(side); });
  }
  EXPECT_EQ(reported, 5);
  const Profile profile = finish();
  for (const std::size_t layer : {1, 2}) {
    EXPECT_EQ(profile.layers[layer].in(Phase::forward)->work->macs, truth);
  }
}

TEST(OperatorCounter, CountsTheOutermostCallWhoseTensorsAreReal) {
  const auto macs = [](Wrapping wrapping, bool calls_again) {
    capture::OperatorCounter counter;
    const SquareProduct outer{2, wrapping};
    const SquareProduct inner{3};
    std::uint64_t sum = 0;
    const auto end = [&](const capture::Call& call) {
      const auto counted = counter.is_innermost(call) ? counter.end(call) : std::nullopt;
      if (counted) sum += counted->amount->macs;
    };
    counter.begin(outer);
    if (calls_again && !counter.is_covered()) counter.begin(inner);
    end(inner);
    end(outer);
    return sum;
  };
  EXPECT_EQ(macs(Wrapping::none, true), 8U);
  EXPECT_EQ(macs(Wrapping::wrapped, true), 27U);
  EXPECT_EQ(macs(Wrapping::wrapped, false), 8U);
  EXPECT_EQ(macs(Wrapping::intercepted, true), 27U);
  EXPECT_EQ(macs(Wrapping::intercepted, false), 0U);
  EXPECT_EQ(macs(Wrapping::fake, true), 0U);
}

TEST(WorkBatch, AnyBatchSurvivesItsEncoding) {
  std::mt19937_64 random{1};
  const auto flag = [&] { return random() % 2 == 0; };
  const auto number = [&] { return random() >> (11 + (random() % 53)); };
  for (int round = 0; round < 200; ++round) {
    WorkBatch batch{flag(), flag()};
    for (std::uint64_t left = random() % 5; left > 0; --left) {
      batch.sites.push_back({Site::at(random() % 100'000), static_cast<double>(number()),
                             static_cast<double>(number()), flag(), flag()});
      batch.bytes[random() % 1000].*kMemoryFigures[random() % kMemoryFigures.size()] = number();
    }
    EXPECT_EQ(runfile::decode_work(runfile::encode_work(batch)), batch);
  }
}

}  // namespace
}  // namespace layerwatt::test
