// The public API through the shared library, and its observer under a scripted engine.
// scripts/check-package runs it under LibTorch.
#include <sys/wait.h>
#include <unistd.h>

#include <layerwatt/detail/observer.hpp>
#include <random>
#include <thread>

#include "support.hpp"

namespace layerwatt::v1::test {
namespace {

using detail::Nature;
using detail::Observer;
using layerwatt::test::has;
using layerwatt::test::read_file;
using layerwatt::test::TempFolder;

std::uint64_t calls(const Report& report, std::string_view name, Phase phase = Phase::forward) {
  return report.layer(name, phase).value_or(Figures{}).calls;
}

std::optional<double> macs(const Report& report, std::string_view name,
                           Phase phase = Phase::forward) {
  return report.layer(name, phase).value().macs;
}

TEST(Api, StoresLayersStepsAndWork) {
  const TempFolder folder;
  const std::string path = folder.path() / "run";
  {
    Session session{path};
    const Layer dense = session.layer("block.dense", "Dense", 12);
    const Layer unknown = session.layer("other");
    for (int step = 0; step < 3; ++step) {
      const Region region{session, "train"};
      for (int twice = 0; twice < 2; ++twice) {
        const Scope model{session.layer("")};
        {
          const Scope scope{dense, Phase::forward, 100};
        }
        const Scope scope{unknown};
      }
      {
        const Scope scope{dense, Phase::backward, 7};
      }
      {
        const Scope scope{session, Activity::optimizer};
      }
      session.step(1.0);
    }
  }
  const Report report = Report::load(path);
  EXPECT_EQ(report.steps(), 3);
  EXPECT_EQ(calls(report, "block.dense"), 6);
  EXPECT_EQ(macs(report, "block"), 600);
  EXPECT_EQ(macs(report, "", Phase::backward), 21);
  EXPECT_FALSE(macs(report, "other"));
  EXPECT_FALSE(macs(report, ""));
  EXPECT_FALSE(report.layer("other", Phase::backward));
  EXPECT_TRUE(has(report.text(), "Dense"));
  EXPECT_TRUE(has(report.text(Format::json), "\"block.dense\""));
  EXPECT_TRUE(has(report.text(Format::html), "<!doctype html>"));
  report.save(path + ".csv", Format::csv);
  EXPECT_TRUE(has(read_file(path + ".csv"), "layer,block.dense,Dense,backward,3,"));
}

TEST(Api, RefusesBadInputWithItsOwnError) {
  const TempFolder folder;
  const std::string notes = folder.path() / "notes";
  layerwatt::test::write_file(notes, "mine");
  EXPECT_THROW(Session(notes, {}), Error);
  EXPECT_THROW(Session("", {.watts_per_core = -1}), Error);
  EXPECT_THROW(Session("", {.pue = 0.5}), Error);
  EXPECT_THROW(Report::load(notes), Error);
  Session session;
  for (const char* name : {".a", "a.", "a..b"}) EXPECT_THROW(session.layer(name), Error);
  EXPECT_THROW(Region(session, ""), Error);
  EXPECT_THROW(session.report().save(notes, Format::json), Error);
  EXPECT_EQ(read_file(notes), "mine");
}

TEST(Api, KeepsThreadsAndSessionsApartAndIgnoresLateScopes) {
  Session first;
  Session second;
  const auto work = [&] {
    for (int call = 0; call < 300; ++call) {
      const Scope outer{first.layer("a"), Phase::forward, 2};
      const Scope between{second.layer("b")};
      const Scope inner{first.layer("a.c"), Phase::forward, 1};
      const Scope nothing{Layer{}};
    }
  };
  {
    const std::jthread other{work};
    work();
  }
  first.stop();
  work();
  const Report report = first.report();
  EXPECT_EQ(calls(report, "a.c"), 600);
  EXPECT_EQ(macs(report, "a"), 1800);
  EXPECT_FALSE(report.layer("b"));
  EXPECT_EQ(calls(second.report(), "b"), 900);
}

TEST(Api, IsInertInAForkedChild) {
  const TempFolder folder;
  std::optional<Session> session{std::in_place, (folder.path() / "run").string()};
  const Layer layer = session->layer("a");
  {
    const Scope scope{layer, Phase::forward, 1};
  }
  const pid_t child = ::fork();
  if (child == 0) {
    {
      const Scope scope{layer, Phase::forward, 1};
    }
    session->step(1.0);
    session.reset();
    ::_exit(0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  session.reset();
  const Report report = Report::load((folder.path() / "run").string());
  EXPECT_EQ(calls(report, "a"), 1);
  EXPECT_EQ(macs(report, "a"), 1);
}

/// An engine whose tensors are all square matrices, and whose weights are their modules' names.
class ScriptedEngine {
 public:
  static constexpr std::int64_t kSide = 4;
  static constexpr double kProduct = kSide * kSide * kSide;

  explicit ScriptedEngine(Session& session) : observer_{session, 1, [] { return next_node; }} {}

  void add(const std::string& name, std::string_view type, bool weighted, bool leaf = true) {
    const void* const module = &modules_[name];
    observer_.add_module(module, name, type, 0, leaf && !weighted);
    if (weighted) observer_.add_weight(module, module, nullptr, false);
  }
  Layer layer(const std::string& name) { return Observer::layer_of(&modules_.at(name)); }

  void forward(const char* name, const std::string& weight = "") {
    const Operation call{name, weight.empty() ? nullptr : &modules_.at(weight), true};
    Observer::begin_operator(call);
    nodes_.emplace_back(next_node++, name);
    Observer::end_operator(call);
  }
  /// Each node runs its own operator twice.
  void backward() {
    for (; !nodes_.empty(); nodes_.pop_back()) {
      Observer::begin_task();
      Observer::begin_node(1, nodes_.back().first);
      for (int twice = 0; twice < 2; ++twice) run({nodes_.back().second, nullptr, false});
      Observer::end_task();
    }
  }
  void update(const std::string& weight) { run({"aten::add_", &modules_.at(weight), false}); }

 private:
  class Operation final : public detail::Call {
   public:
    Operation(const char* name, const void* weight, bool graph)
        : name_{name}, weight_{weight}, graph_{graph} {}

    [[nodiscard]] const void* id() const override { return this; }
    [[nodiscard]] const char* name() const override { return name_; }
    [[nodiscard]] Nature nature() const override {
      return has(name_, "add") ? Nature::pointwise : Nature::opaque;
    }
    [[nodiscard]] bool makes_graph() const override { return graph_; }
    void arguments(detail::Values& values) const override {
      values.tensor({kShape.data(), 2, true, 0, weight_});
      results(values);
    }
    void results(detail::Values& values) const override { values.tensor({kShape.data(), 2, true}); }
    [[nodiscard]] detail::Wrapping wrapping() const override { return detail::Wrapping::none; }
    [[nodiscard]] v1::detail::Sizes argument_sizes() const override { return {kSide * kSide}; }
    [[nodiscard]] v1::detail::Sizes result_sizes() const override { return {kSide * kSide}; }

   private:
    static constexpr std::array kShape{kSide, kSide};
    const char* name_;
    const void* weight_;
    bool graph_;
  };

  static void run(const Operation& call) {
    Observer::begin_operator(call);
    Observer::end_operator(call);
  }

  static inline std::uint64_t next_node = 0;
  Observer observer_;
  std::map<std::string, int> modules_;
  std::vector<std::pair<std::uint64_t, const char*>> nodes_;
};

TEST(Observer, InfersLayersStepsAndBackwardOwnersAlsoOnAWorker) {
  Session session;
  ScriptedEngine engine{session};
  engine.add("", "Net", false, false);
  engine.add("shared", "torch::nn::LinearImpl", true);
  engine.add("relu", "torch::nn::ReLUImpl", false);
  engine.add("tail", "torch::nn::SequentialImpl", false, false);
  engine.add("tail.0", "torch::nn::LinearImpl", true);
  EXPECT_THROW(ScriptedEngine{session}, Error);
  for (int step = 0; step < 4; ++step) {
    engine.forward("aten::mm", "shared");
    engine.forward("aten::relu");
    engine.forward("aten::mm", "tail.0");
    engine.forward("aten::mm", "tail.0");
    engine.forward("aten::mm");
    engine.forward("aten::relu");
    engine.forward("aten::fancy");
    engine.forward("aten::mse_loss");
    engine.forward("aten::mm");
    if (step % 2 == 0) engine.backward();
    if (step % 2 == 1) std::thread{[&] { engine.backward(); }}.join();
    engine.update("shared");
    engine.update("tail.0");
  }
  const Report report = session.report();
  EXPECT_EQ(report.steps(), 4);
  for (const auto& [phase, product] : {std::pair{Phase::forward, ScriptedEngine::kProduct},
                                       {Phase::backward, 2 * ScriptedEngine::kProduct}}) {
    EXPECT_EQ(calls(report, "", phase), 4);
    EXPECT_EQ(calls(report, "relu", phase), 8);
    EXPECT_EQ(calls(report, "tail", phase), 4);
    EXPECT_EQ(calls(report, "tail.0", phase), 8);
    EXPECT_EQ(macs(report, "tail", phase), 8 * product);
    EXPECT_EQ(macs(report, "", phase), 16 * product);
  }
  const std::string csv = report.text(Format::csv);
  EXPECT_TRUE(has(csv, "layer,tail.0,Linear,"));
  EXPECT_TRUE(has(csv, "outside,loss,") && has(csv, "outside,optimizer,"));
  EXPECT_TRUE(has(report.text(Format::json), "MACs leave out aten::fancy"));
}

TEST(Observer, GivesTimeBetweenOperatorsToNoLayerUnlessScoped) {
  Session session;
  ScriptedEngine engine{session};
  engine.add("inferred", "Linear", true);
  engine.add("scoped", "Linear", true);
  const Nanos start = now();
  const auto wait = [] { std::this_thread::sleep_for(std::chrono::milliseconds{20}); };
  engine.forward("aten::mm", "inferred");
  wait();
  {
    const Scope scope{engine.layer("scoped")};
    engine.forward("aten::mm", "inferred");
    wait();
  }
  const double elapsed = to_seconds(now() - start);
  const Report report = session.report();
  EXPECT_LT(report.layer("inferred")->seconds + report.layer("scoped")->seconds + 0.02, elapsed);
  EXPECT_GE(report.layer("scoped")->seconds, 0.02);
  EXPECT_EQ(macs(report, "scoped"), ScriptedEngine::kProduct);
}

/// Gives the forward MACs that it spent in the layer `name`.
double act_at_random(Session& session, ScriptedEngine& engine, const std::string& name,
                     std::mt19937& random) {
  const auto choice = random() % 12;
  const Scope model{random() % 4 == 0 && choice < 8 ? session.layer("") : Layer{}};
  const Scope own{random() % 4 == 0 && choice < 8 ? engine.layer(name) : Layer{}};
  if (choice < 6) engine.forward("aten::mm", name);
  if (choice == 6 || choice == 7) engine.forward(choice == 6 ? "aten::relu" : "aten::mse_loss");
  if (choice == 8) engine.backward();
  if (choice == 9) engine.update(name);
  if (choice == 10) session.step();
  return choice < 6 ? ScriptedEngine::kProduct : 0;
}

TEST(Observer, AnyProgramKeepsItsWeightsProductsInTheirLayers) {
  const std::array<std::string, 4> names{"a.x", "a.y", "b.c.z", "w"};
  for (unsigned seed = 0; seed < 8; ++seed) {
    std::mt19937 random{seed};
    Session session;
    ScriptedEngine engine{session};
    for (const std::string& name : names) engine.add(name, "Linear", true);
    std::map<std::string, double> products;
    for (int action = 0; action < 400; ++action) {
      const std::string& name = names[random() % names.size()];
      products[name] += act_at_random(session, engine, name, random);
    }
    engine.backward();
    const Report report = session.report();
    for (const auto& [name, expected] : products) {
      EXPECT_EQ(macs(report, name), expected) << seed;
      EXPECT_EQ(macs(report, name, Phase::backward), 2 * expected) << seed;
    }
  }
}

}  // namespace
}  // namespace layerwatt::v1::test
