// Uses every name of layerwatt.hpp as it was released, so that a removal or a change stops the
// build or fails. Add to it for a new release, and change nothing.
#include <layerwatt/layerwatt.hpp>
#include <type_traits>

#include "support.hpp"

namespace layerwatt::v1::released {
namespace {

using layerwatt::test::has;
using layerwatt::test::read_file;
using layerwatt::test::TempFolder;
using MaybeDouble = std::optional<double>;

// Programs that are already built pass these numbers to the shared library.
template <typename Enum>
constexpr bool numbered_in_order(std::initializer_list<Enum> values) {
  int next = 0;
  for (const Enum value : values) {
    if (static_cast<int>(value) != next++) return false;
  }
  return std::is_same_v<std::underlying_type_t<Enum>, std::uint8_t>;
}
static_assert(numbered_in_order({Phase::forward, Phase::backward, Phase::recompute}));
static_assert(numbered_in_order({Activity::input, Activity::loss, Activity::optimizer}));
static_assert(numbered_in_order({Format::table, Format::json, Format::csv, Format::html}));

template <typename Given, typename Wanted>
concept Is = std::is_same_v<std::remove_cvref_t<Given>, Wanted>;

// It is a template so that each requirement is checked, and named if it fails.
template <typename Text>
concept HasReleasedTypes = requires(Session session, const Report report, Region region, Text text,
                                    Figures figures, Options options) {
  { figures.calls } -> Is<std::uint64_t>;
  { figures.seconds } -> Is<double>;
  { figures.joules } -> Is<MaybeDouble>;
  { figures.macs } -> Is<MaybeDouble>;
  { options.watts_per_core } -> Is<MaybeDouble>;
  { options.grams_per_kwh } -> Is<MaybeDouble>;
  { options.pue } -> Is<MaybeDouble>;
  { options.price_per_kwh } -> Is<MaybeDouble>;
  { options.gpus } -> Is<bool>;
  { Report::load(text) } -> Is<Report>;
  { report.text() } -> Is<std::string>;
  report.save(text, Format::json);
  { report.seconds() } noexcept -> Is<double>;
  { report.joules() } noexcept -> Is<MaybeDouble>;
  { report.measured() } noexcept -> Is<bool>;
  { report.steps() } noexcept -> Is<std::uint64_t>;
  { report.layer(text) } noexcept -> Is<std::optional<Figures>>;
  Session{};
  Session{text};
  { session.layer(text, text, std::nullopt) } -> Is<Layer>;
  { session.step(std::nullopt) } noexcept;
  { session.report() } -> Is<Report>;
  { Scope{Layer{}, Phase::forward, std::nullopt} } noexcept;
  { Scope{session, Activity::input} } noexcept;
  Region{session, text};
  { region.add_tokens(1) } noexcept;
};
static_assert(HasReleasedTypes<std::string_view>);
static_assert(std::is_convertible_v<Error*, std::runtime_error*>);
static_assert(std::is_constructible_v<Error, const char*>);
static_assert(std::is_copy_assignable_v<Report> && std::is_copy_assignable_v<Layer>);

TEST(ReleasedApi, StructsKeepTheirOrderAndDefaults) {
  const Figures figures{1, 2, 3, 4};
  EXPECT_EQ(std::tie(figures.calls, figures.seconds, figures.joules, figures.macs),
            std::tuple(1U, 2.0, 3.0, 4.0));
  const Options given{1, 2, 3, 4, false};
  EXPECT_EQ(std::tie(given.watts_per_core, given.grams_per_kwh, given.pue, given.price_per_kwh),
            std::tuple(1.0, 2.0, 3.0, 4.0));
  EXPECT_FALSE(given.gpus);

  const Figures none;
  EXPECT_FALSE(none.calls != 0 || none.seconds != 0 || none.joules || none.macs);
  const Options plain;
  EXPECT_FALSE(plain.watts_per_core || plain.grams_per_kwh || plain.pue || plain.price_per_kwh);
  EXPECT_TRUE(plain.gpus);
}

TEST(ReleasedApi, ArgumentsKeepTheirMeaningAndDefaults) {
  const TempFolder folder;
  const std::string path = folder.path() / "run";
  Session session{path, Options{.gpus = false}};
  const Layer dense = session.layer("dense", "Dense", 12);
  {
    Region region{session, "train"};
    region.add_tokens(77);
    {
      const Scope scope{session, Activity::input};
    }
    {
      const Scope scope{session.layer("plain")};
    }
    {
      const Scope scope{dense, Phase::backward, 5};
    }
    session.step(0.25);
    session.step();
  }
  session.stop();

  for (const Report& report : {session.report(), Report::load(path)}) {
    EXPECT_EQ(report.layer("plain").value().calls, 1U);
    EXPECT_EQ(report.layer("plain", Phase::forward).value().macs, std::nullopt);
    EXPECT_EQ(report.layer("dense", Phase::backward).value().macs, 5);
    EXPECT_FALSE(report.layer("dense"));
    EXPECT_EQ(report.text(), report.text(Format::table));
    for (const char* expected : {R"("type": "Dense")", R"("params": 12)", R"("tokens": 77)"}) {
      EXPECT_TRUE(has(report.text(Format::json), expected)) << expected;
    }
    report.save(path + ".csv", Format::csv);
    EXPECT_EQ(read_file(path + ".csv"), report.text(Format::csv));
  }
  EXPECT_THROW(Report::load(path + "-absent"), Error);
}

}  // namespace
}  // namespace layerwatt::v1::released
