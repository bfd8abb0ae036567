// Typed warnings: their sentences, and how runs store them.
#include "schema/diagnostic.hpp"

#include <nlohmann/json.hpp>
#include <random>
#include <set>

#include "report/report.hpp"
#include "runfile/metadata.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

/// Arguments of random types, until some fit the code.
Diagnostic any_with(Code code, std::mt19937& random) {
  const std::array<Diagnostic::Argument, 4> choices{std::int64_t{1}, 2.5, "text",
                                                    Diagnostics{Diagnostic{Code::no_layer_ran}}};
  for (int tries = 0; tries < 10'000; ++tries) {
    std::vector<Diagnostic::Argument> arguments(argument_count(code));
    for (auto& argument : arguments) argument = choices[random() % choices.size()];
    if (const auto made = Diagnostic::named(name_of(code), arguments)) return *made;
  }
  ADD_FAILURE() << "No arguments fit " << name_of(code);
  return {Code::no_layer_ran};
}

TEST(Diagnostic, EveryCodeHasASentenceOfItsOwnAndSurvivesARunFile) {
  std::mt19937 random{3};
  std::set<std::string_view> sentences;
  runfile::Notes notes;
  for (std::size_t code = 0; code < kCodes.size(); ++code) {
    notes.warnings.push_back(any_with(static_cast<Code>(code), random));
    EXPECT_EQ(message(notes.warnings.back()).find_first_of("{|}"), std::string::npos)
        << kCodes[code].name;
    EXPECT_TRUE(sentences.insert(kCodes[code].sentence).second) << kCodes[code].name;
  }
  EXPECT_EQ(runfile::decode_notes(runfile::encode_notes(notes)).warnings, notes.warnings);
}

TEST(Diagnostic, SentencesAgreeWithTheirNumbers) {
  EXPECT_EQ(message(Diagnostic{Code::files_skipped, 1, "a"}),
            "Skipped 1 file that held no trace, such as a.");
  EXPECT_EQ(message(Diagnostic{Code::files_skipped, 0, "{}"}),
            "Skipped 0 files that held no trace, such as {}.");
  EXPECT_TRUE(has(message(Diagnostic{Code::gpu_unused, "gpu-0", 59.6}), "near 60 W"));
}

TEST(Diagnostic, WhatDoesNotFitIsRefused) {
  EXPECT_FALSE(Diagnostic::named("no_such_code", {}));
  EXPECT_FALSE(Diagnostic::named("gpu_unused", {"gpu-0"}));
  EXPECT_FALSE(Diagnostic::named("gpu_unused", {"gpu-0", "sixty"}));
  EXPECT_FALSE(Diagnostic::named("trace_no_steps", {std::int64_t{-1}}));
}

Diagnostics decoded(const std::string& keys) {
  return runfile::decode_notes(R"({"unseen_device":false,"unseen_collectives":false,"dropped":0,)" +
                               keys + "}")
      .warnings;
}

TEST(Diagnostic, SentencesOfOtherReleasesAreKeptWhole) {
  const Diagnostics old =
      decoded(R"("warnings":["Odd {0}.","No RAPL. Energy is an estimate from CPU time."])");
  EXPECT_EQ(message(old), "Odd {0}. No RAPL. Energy is an estimate from CPU time.");
  EXPECT_EQ(old.at(0).code(), Code::uncoded);
  EXPECT_EQ(old.at(1).code(), Code::energy_estimated);
  const Diagnostics newer =
      decoded(R"("warnings":["New."],"diagnostics":[{"code":"from_the_future","arguments":[1]}])");
  EXPECT_EQ(message(newer), "New.");
}

TEST(Diagnostic, JsonGivesEachWarningTheCodeOfWhatItWraps) {
  MemoryRun run{10};
  run.layer(kNoLayer, "");
  run.about.warnings.push_back({Code::from_process, Diagnostic{Code::spans_dropped, 3}, "rank 1"});
  const auto report = nlohmann::json::parse(to_json(run.profile()));
  ASSERT_EQ(report["warnings"].size(), 2);
  EXPECT_EQ(report["diagnostics"],
            (nlohmann::json{{{"code", "spans_dropped"}, {"message", report["warnings"][0]}},
                            {{"code", "no_layer_ran"}, {"message", report["warnings"][1]}}}));
}

}  // namespace
}  // namespace layerwatt::test
