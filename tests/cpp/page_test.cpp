#include <functional>
#include <random>
#include <set>

#include "base/error.hpp"
#include "profiles.hpp"
#include "report/html/excerpt.hpp"
#include "report/report.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

struct ScriptedSource final : SpanSource {
  explicit ScriptedSource(std::function<void(SpanSink&)> steps) : script{std::move(steps)} {}
  void emit(SpanSink& sink) const override { script(sink); }
  std::function<void(SpanSink&)> script;
};

TEST(Excerpt, HoldsExactlyWhatItClaimsInAnyOrder) {
  std::mt19937 random{3};
  for (int round = 0; round < 30; ++round) {
    std::vector<TimeRange> ranges;
    Nanos time = 0;
    for (std::size_t i = random() % 900; i > 0; --i) {
      const Nanos begin = std::exchange(time, time + 1 + static_cast<Nanos>(random() % 500));
      ranges.push_back({begin, time});
    }
    if (round % 2 == 0) std::ranges::shuffle(ranges, random);
    const ScriptedSource source{[&](SpanSink& sink) {
      const std::uint32_t track = sink.track("host", "main");
      for (const TimeRange range : ranges) sink.span({track, 0, range});
    }};
    const Excerpt excerpt = take_excerpt(source, time, 200);
    EXPECT_EQ(excerpt.all_spans, ranges.size());
    EXPECT_EQ(excerpt.detail.has_value(), ranges.size() > 200);
    std::set<Nanos> claimed;
    for (const TimeRange range : ranges) {
      if (!excerpt.detail || range.length() > excerpt.longer_than ||
          (range.end > excerpt.detail->begin && range.begin < excerpt.detail->end)) {
        claimed.insert(range.begin);
      }
    }
    std::vector<Nanos> held;
    held.reserve(excerpt.spans.size());
    for (const Excerpt::Item& span : excerpt.spans) held.push_back(span.range.begin);
    EXPECT_TRUE(std::ranges::equal(held, claimed));
    EXPECT_LE(held.size(), 200);
    EXPECT_GE(held.size(), std::min<std::size_t>(ranges.size(), 140));
  }
}

TEST(Excerpt, AveragedPowerKeepsItsEnergy) {
  double joules = 0;
  const ScriptedSource source{[&](SpanSink& sink) {
    for (Nanos i = 0; i < 50'000; ++i) {
      const auto watts = static_cast<double>(i % 97);
      sink.power("gpu0", {i * kMillisecond, (i + 1) * kMillisecond}, watts);
      joules += watts / 1000;
    }
  }};
  const Excerpt excerpt = take_excerpt(source, 50 * kSecond, 8000);
  EXPECT_TRUE(excerpt.power_averaged);
  const auto& levels = excerpt.power.at(0).levels;
  EXPECT_LT(levels.size(), 2000);
  EXPECT_EQ(levels[levels.size() / 2].range.length(), kMillisecond);
  for (const auto& [range, watts] : levels) joules -= watts * to_seconds(range.length());
  EXPECT_NEAR(joules, 0, 1e-6);
}

TEST(Page, KeepsToItsSizeWhateverItIsGiven) {
  const std::string awkward(150, '<');
  ProfileDraft profile = profile_of_steps({.host_compute = 1});
  for (int i = 0; i < 500; ++i) {
    add_leaf(profile, awkward + std::to_string(i), i, 0);
    profile.warnings.push_back({Code::uncoded, awkward});
    profile.operations.kernels.push_back({awkward});
  }
  const ScriptedSource source{[&](SpanSink& sink) {
    for (Nanos i = 0; i < 5000; ++i) {
      const std::string name = std::to_string(i) + awkward;
      sink.span({sink.track(name, name), 0, {i, i + 1}, SpanKind::kernel, name});
      sink.power(name, {i, i + 1}, 1);
    }
  }};
  const std::string page = to_html(profile, source, 400'000);
  EXPECT_LE(page.size(), 400'000);
  EXPECT_TRUE(has(page, R"("allSpans":5000)"));
  EXPECT_TRUE(has(page, R"(\u003c499")"));  // The slowest layer stays.
}

TEST(Perfetto, ShowsAGapInThePower) {
  const ScriptedSource source{[](SpanSink& sink) {
    sink.power("gpu0", {0, 1000}, 5);
    sink.power("gpu0", {3500, 4000}, 7);
  }};
  std::string text;
  write_perfetto({{.source = Source::measured}}, source, [&](auto piece) { text += piece; });
  EXPECT_TRUE(has(text, R"("name":"no reading","cat":"outside","ts":1.000,"dur":2.500})")) << text;
  EXPECT_TRUE(has(text, R"("name":"gpu0","ts":3.500,"args":{"watts":7}})"));
}

TEST(SaveReport, AFailureHalfWayLeavesTheLastReport) {
  const TempFolder folder;
  const std::string first = to_html({}, ScriptedSource{[](SpanSink&) {}});
  save_report(folder.path() / "report", first);
  const auto fail = [](const Writer& write) {
    write("half");
    throw Error{"The trace has gone."};
  };
  EXPECT_THROW(save_report(folder.path() / "report", fail), Error);
  EXPECT_EQ(read_file(folder.path() / "report"), first);
  EXPECT_EQ(std::distance(fs::directory_iterator{folder.path()}, {}), 1);
}

}  // namespace
}  // namespace layerwatt::test
