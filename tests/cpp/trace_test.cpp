#include <map>
#include <random>

#include "import/json_scanner.hpp"
#include "model/error.hpp"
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

struct PlayedSpans final : SpanSink {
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

TEST(Trace, PlaysStepsLayersOperatorsLaunchesAndKernelsNested) {
  PlayedSpans played;
  results_of(kKinetoSample).replay(played);
  const decltype(played.rows) expected{{"host/steps", {{"step 1", 0, SpanKind::step, 0, 100}}},
                                       {"host/thread 1",
                                        {{"Net", 0, SpanKind::forward, 10, 40},
                                         {"aten::mm", 1, SpanKind::host_operator, 11, 31},
                                         {"launch", 2, SpanKind::launch, 25, 31}}},
                                       {"host/thread 2",
                                        {{"Net", 0, SpanKind::backward, 50, 60},
                                         {"MmBackward0", 1, SpanKind::host_operator, 50, 60}}},
                                       {"GPU 0/stream 7", {{"gemm", 0, SpanKind::kernel, 35, 75}}}};
  EXPECT_EQ(played.rows, expected);
}

TEST(Trace, KernelsInheritHalfPrecisionFromTheirOperands) {
  EXPECT_EQ(results_of(kKinetoSample).profile().operations.half_share, 1.0);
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
        PlayedSpans played;
        results.replay(played);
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
