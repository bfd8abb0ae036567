#include "report/report.hpp"

#include <random>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "profiles.hpp"
#include "support.hpp"

namespace layerwatt::test {
namespace {

Profile small_profile() {
  MemoryRun run{100};
  run.about.counters = {{.name = "package-0"}};
  run.read(0, 0);
  run.read(99, 2'000'000);
  const LayerId root = run.layer(kNoLayer, "", "Net");
  run.span({run.layer(root, "quick"), Phase::forward}, 0, 10);
  run.span({run.layer(run.layer(root, "slow"), "inner"), Phase::forward}, 10, 90);
  return run.profile();
}

TEST(Units, SuitTheSize) {
  EXPECT_EQ(format_joules(0, true), "0 J");
  EXPECT_EQ(format_joules(0.99999, true), "1.00 J");
  EXPECT_EQ(format_joules(0.01234, true), "12.3 mJ");
  EXPECT_EQ(format_joules(4.56e7, true), "45.6 MJ");
  EXPECT_EQ(format_seconds(1.5e-4, false), "150 µs");
  EXPECT_EQ(format_seconds(9000, true), "2.50 h");
  EXPECT_EQ(format_joule_range(900, 1100, true), "0.90-1.10 kJ");
}

TEST(Table, SortsAndLimitsItsDepth) {
  const Profile profile = small_profile();
  const std::string whole = to_table(profile, {.full = true});
  EXPECT_LT(whole.find("├─quick"), whole.find("└─slow"));
  EXPECT_TRUE(has(whole, "  └─inner"));
  EXPECT_TRUE(has(whole, "80.0%"));
  const std::string sorted =
      to_table(profile, {.depth = 1, .sort = SortOrder::energy, .ascii = true});
  EXPECT_LT(sorted.find("|-slow"), sorted.find("`-quick"));
  EXPECT_FALSE(has(sorted, "inner"));
}

Profile traced_profile() {
  ProfileDraft profile = profile_of_steps({.input = 0.25, .device_compute = 0.75}, "pytorch");
  Layer& layer = add_leaf(profile, "fc", 75, 3e15);
  layer.memory.saved = 2'500'000;
  layer.phases[0]->work->gflops_per_second = 80'000;
  layer.phases[0]->host_seconds = 2;
  layer.phases[0]->device_seconds = 75;
  profile.operations.kernels = {{std::string(300, 'k'), 7, 0.5}};
  profile.operations.operators = {{"=aten::mm", 7, 0.25, 0.5}};
  profile.operations.devices = {{"GPU 0", 0.75}};
  profile.advice = {{"input", "Input-bound", "It waits.", "Add workers.", 25}};
  return profile;
}

TEST(Table, ShowsWhatIsKnownAndNoMore) {
  ProfileDraft profile = traced_profile();
  const std::string table = to_table(profile, {.ascii = true, .full = true});
  for (const char* part :
       {"device compute  750 ms  75.0%", "3.00 P", "80000", "2.50 MB", "GPU 0 runs kernels 75.0%",
        "=aten::mm", "kkk...", "advice: Input-bound (25.0 s at stake). It waits. Add workers."}) {
    EXPECT_TRUE(has(table, part)) << part << '\n' << table;
  }
  for (const char* part : {"collectives", "gradients", "per GMAC", "unknown"}) {
    EXPECT_FALSE(has(table, part)) << part;
  }
  std::istringstream lines{table};
  for (std::string line; std::getline(lines, line);) EXPECT_LE(line.size(), 120);

  profile.energy.reset();
  for (Layer& layer : profile.layers) layer.total.energy.reset();
  const std::string without_energy = to_table(profile);
  EXPECT_FALSE(has(without_energy.substr(without_energy.find('\n')), "energy"));
}

TEST(Csv, HasARowOfEachKind) {
  const std::string csv = to_csv(traced_profile());
  for (const char* part : {",3000000000000000,", ",2500000,", "\nstep_part,input,,,,0.25,",
                           "\nstep_part,collectives,,,,,", "\ndevice,GPU 0,",
                           "\noperator,'=aten::mm,,,7,", "kkk,,,7,0.5,", "\nadvice,input,,,,25,"}) {
    EXPECT_TRUE(has(csv, part)) << part << '\n' << csv;
  }
}

TEST(Text, AnyBytesBecomeTextThatCannotSteerATerminal) {
  EXPECT_EQ(printable("a\n\x1b[2J\xff层"), "a\\n\\x1b[2J\\xff层");
  EXPECT_EQ(display_width("a层é"), 4);
  std::mt19937 random{2};
  for (int round = 0; round < 500; ++round) {
    std::string bytes(random() % 12, ' ');
    for (char& byte : bytes) byte = static_cast<char>(random());
    EXPECT_EQ(printable(printable(bytes)), printable(bytes));
    EXPECT_TRUE(
        std::ranges::all_of(printable(bytes, true), [](char c) { return c >= ' ' && c <= '~'; }));
  }
}

TEST(SaveReport, ReplacesAReportButNothingElse) {
  const TempFolder folder;
  const Profile profile = small_profile();
  for (const std::string& report :
       {to_table(profile), to_json(profile), to_csv(profile), to_table(profile)}) {
    save_report(folder.path() / "report", report);
    EXPECT_EQ(read_file(folder.path() / "report"), report);
  }
  write_file(folder.path() / "thesis", "precious");
  EXPECT_THROW(save_report(folder.path() / "thesis", to_csv(profile)), Error);
  EXPECT_EQ(read_file(folder.path() / "thesis"), "precious");
}

}  // namespace
}  // namespace layerwatt::test
