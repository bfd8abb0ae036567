#include <map>
#include <random>

#include "base/error.hpp"
#include "import/json_scanner.hpp"
#include "results/results.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

constexpr std::string_view kKinetoSample = R"({"traceEvents": [
{"ph":"X","cat":"user_annotation","name":"ProfilerStep#1","pid":9,"tid":1,"ts":100,"dur":100},
{"ph":"X","cat":"python_function","name":"nn.Module: Net_0","pid":9,"tid":1,"ts":110,"dur":30},
{"ph":"X","cat":"cpu_op","name":"aten::mm","pid":9,"tid":1,"ts":111,"dur":20,
 "args":{"Sequence number":4,"Input type":["c10::Half"]}},
{"ph":"X","cat":"cuda_runtime","name":"launch","pid":9,"tid":1,"ts":125,"dur":7,
 "args":{"correlation":7}},
{"ph":"X","cat":"kernel","name":"ge\u006dm","pid":0,"tid":7,"ts":135,"dur":40,
 "args":{"correlation":7,"grid":[[1],{"a":"]"}]}},
{"ph":"X","cat":"cpu_op","name":"MmBackward0","pid":9,"tid":2,"ts":150,"dur":10,
 "args":{"Sequence number":4,"Fwd thread id":1}}
], "baseTimeNanoseconds": 5})";

/// A field of fewer than 128 bytes.
std::string nested_field(int number, const std::string& bytes) {
  return std::string{static_cast<char>((number << 3) | 2), static_cast<char>(bytes.size())} + bytes;
}

std::string xspace_sample() {
  const auto entry = [](int number, const std::string& name) {
    return nested_field(number, "\x08\x01" + nested_field(2, nested_field(2, name)));
  };
  const std::string event =
      "\x08\x01\x10\x01\x18\xc0\x84\x3d" + nested_field(4, "\x08\x01\x20\x01");
  return nested_field(1, nested_field(2, "/host:CPU") + nested_field(3, nested_field(4, event)) +
                             entry(4, "net/dense/MatMul:MatMul") + entry(5, "is_eager"));
}

Results results_of(std::string_view bytes) {
  const TempFolder folder;
  const fs::path path = folder.path() / "trace";
  write_file(path, std::string{bytes});
  return Results{std::span{&path, 1}};
}

struct CollectedSpans final : SpanSink {
  using Row = std::tuple<std::string, std::uint32_t, SpanKind, Nanos, Nanos>;

  std::uint32_t track(std::string_view group, std::string_view name) override {
    names.push_back(std::string{group} + "/" + std::string{name});
    return static_cast<std::uint32_t>(names.size() - 1);
  }
  void span(const Span& span) override {
    rows[names.at(span.track)].emplace_back(span.name, span.depth, span.kind,
                                            span.range.begin / kMicrosecond,
                                            span.range.end / kMicrosecond);
  }
  void power(std::string_view /*domain*/, TimeRange /*range*/, double /*watts*/) override {}

  std::vector<std::string> names;
  std::map<std::string, std::vector<Row>> rows;
};

TEST(Trace, EmitsStepsLayersOperatorsLaunchesAndKernelsNested) {
  CollectedSpans collected;
  results_of(kKinetoSample).emit(collected);
  const decltype(collected.rows) expected{
      {"host/steps", {{"step 1", 0, SpanKind::step, 0, 100}}},
      {"host/thread 1",
       {{"Net", 0, SpanKind::forward, 10, 40},
        {"aten::mm", 1, SpanKind::host_operator, 11, 31},
        {"launch", 2, SpanKind::launch, 25, 31}}},
      {"host/thread 2",
       {{"Net", 0, SpanKind::backward, 50, 60},
        {"MmBackward0", 1, SpanKind::host_operator, 50, 60}}},
      {"GPU 0/stream 7", {{"gemm", 0, SpanKind::kernel, 35, 75}}}};
  EXPECT_EQ(collected.rows, expected);
}

TEST(Trace, KernelsInheritHalfPrecisionFromTheirOperands) {
  EXPECT_EQ(results_of(kKinetoSample).profile().operations.half_share, 1.0);
}

/// In each 100 ms the model calls `Hot` and `Cold`. Their kernels run well after their launches,
/// for 20 or 40 ms at 300 W and for 30 ms at 100 W. The GPU idles at 50 W.
Results trace_with_power(const TempFolder& folder, int steps) {
  std::string trace = "[";
  std::string log = "t_s,power_w\n";
  const auto event = [&](const std::string& kind, const std::string& name, int begin, int length,
                         int link) {
    trace += R"({"ph":"X","cat":")" + kind + R"(","name":")" + name + R"(","pid":)" +
             (kind == "kernel" ? "0" : "9") + R"(,"tid":1,"ts":)" + std::to_string(begin) +
             R"(000,"dur":)" + std::to_string(length) + R"(000,"args":{"correlation":)" +
             std::to_string(link) + "}},";
  };
  for (int step = 0; step < steps; ++step) {
    const int ms = 1000 + (100 * step);
    const int hot = step % 2 == 0 ? 20 : 40;
    event("python_function", "nn.Module: Net_0", ms, 10, 0);
    for (const int cold : {0, 1}) {
      event("python_function", cold == 1 ? "nn.Module: Cold_0" : "nn.Module: Hot_0",
            ms + 1 + (4 * cold), 3, 0);
      event("cuda_runtime", "launch", ms + 2 + (4 * cold), 1, (2 * step) + cold + 1);
      event("kernel", cold == 1 ? "relu" : "gemm", ms + 15 + (50 * cold), cold == 1 ? 30 : hot,
            (2 * step) + cold + 1);
    }
    for (int end = 1; end <= 100; ++end) {
      const int watts =
          50 + (end > 15 && end <= 15 + hot ? 250 : 0) + (end > 65 && end <= 95 ? 50 : 0);
      log += std::to_string((ms + end) / 1000.0) + "," + std::to_string(watts) + "\n";
    }
  }
  trace.back() = ']';
  const fs::path path = folder.path() / "trace.json";
  write_file(path, trace);
  write_file(folder.path() / "power.csv", log);
  return Results{std::span{&path, 1}, {.power_log = folder.path() / "power.csv"}};
}

TEST(Trace, APassHasTheJoulesOfTheKernelsThatItLaunched) {
  const TempFolder folder;
  const Results results = trace_with_power(folder, 40);
  expect_conserved(results.profile());
  const std::vector<Pass> hot = results.passes("Hot_0", "forward");
  const std::vector<Pass> whole = results.passes("", "forward");
  ASSERT_EQ(hot.size(), 40);
  double sum = 0;
  for (std::size_t step = 0; step < hot.size(); ++step) {
    EXPECT_NEAR(hot[step].joules.value(), step % 2 == 0 ? 6 : 12, 0.3);
    EXPECT_NEAR(whole.at(step).joules.value() - hot[step].joules.value(), 3, 0.15);
    sum += whole[step].joules.value();
  }
  EXPECT_NEAR(sum, results.profile().layers.at(0).total.energy.value().joules, 1e-6 * sum);
  EXPECT_NEAR(results.profile().operations.kernels.at(0).joules.value(), 40 * 9, 10);
}

TEST(Trace, KernelsAreNoLayers) {
  const TempFolder folder;
  const Results results = trace_with_power(folder, 4);
  std::string names;
  for (const auto& [name, series] : results.series(9)) names += name + " ";
  EXPECT_EQ(names, "Net Hot_0 Cold_0 ");
}

TEST(Trace, MarksComeBeforeOtherSourcesOfSteps) {
  EXPECT_EQ(results_of(kKinetoSample).profile().steps.source, StepSource::marks);
  EXPECT_EQ(results_of(xspace_sample()).profile().steps.source, StepSource::window);
}

TEST(Trace, MicrosecondsAreExactOrRefused) {
  using import::parse_microseconds;
  EXPECT_EQ(parse_microseconds("1712195495505582.987"), 1712195495505582987);
  EXPECT_EQ(parse_microseconds("1.5"), 1500);
  EXPECT_EQ(parse_microseconds("0.00051"), 1);
  EXPECT_EQ(parse_microseconds("1e3"), kMillisecond);
  for (const char* text : {"", "-1", "N/A", "nan", "1e99", "9999999999999999", "1.2.3"}) {
    EXPECT_EQ(parse_microseconds(text), std::nullopt) << text;
  }
}

TEST(Trace, RandomDamageGivesAReportOrARefusal) {
  std::mt19937 random{1};
  for (const std::string& sample : {std::string{kKinetoSample}, xspace_sample()}) {
    ASSERT_FALSE(results_of(sample).profile().layers.empty());
    int reports = 0;
    for (int trial = 0; trial < 300; ++trial) {
      std::string bytes = sample;
      bytes[random() % bytes.size()] = static_cast<char>(random());
      if (trial % 3 == 0) bytes.erase(random() % bytes.size(), random() % 40);
      try {
        const Results results = results_of(bytes);
        CollectedSpans collected;
        results.emit(collected);
        EXPECT_GE(results.profile().steps.mean_seconds, 0.0);
        ++reports;
      } catch (const Error& error) {
        EXPECT_TRUE(has(error.what(), "trace")) << error.what();
      }
    }
    EXPECT_GT(reports, 30);
  }
}

}  // namespace
}  // namespace layerwatt::test
