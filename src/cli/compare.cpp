#include "advice/compare.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <vector>

#include "base/progress.hpp"
#include "cli/command.hpp"
#include "report/report.hpp"
#include "results/results.hpp"

namespace layerwatt::cli {
namespace {

constexpr int kThresholdPassed = 1;

constexpr std::string_view kCompareHelp =
    R"(Shows what changed, per step and layer, between two runs or traces.

  --per UNIT                step, sample, token or run. By default a step, unless the two sides'
                            steps hold different amounts.
  --full                    List layers, with no repeated block folded.
  --fail-above PERCENT      Exit with 1 if a unit's time or energy rose by more than PERCENT, and
                            by more than the noise.
  --format table|json       What to write (default: table).
  --ascii                   Draw the table in plain ASCII (the default unless the locale is UTF-8).
)";

struct CompareRequest {
  std::vector<std::filesystem::path> paths;
  std::string format = "table";
  std::optional<double> percent;
  std::optional<Per> per;
  TableOptions table{.ascii = !terminal_takes_utf8(), .width = terminal_width(STDOUT_FILENO)};
};

void check_request(const CompareRequest& request) {
  if (request.paths.size() != 2) throw usage_error("compare takes two paths: BEFORE and AFTER.");
  if (request.format != "table" && request.format != "json") {
    throw usage_error("Unknown format '" + request.format + "'. Choose table or json.");
  }
  if (request.percent && (!std::isfinite(*request.percent) || *request.percent < 0)) {
    throw usage_error(
        fmt::format("--fail-above takes a percentage from 0, not {}.", *request.percent));
  }
}

int apply_threshold(const Comparison& comparison, double percent) {
  const CostChange& total = comparison.total;
  const char* energy = comparison.source == Source::measured ? "energy" : "estimated energy";
  Verdict worst = Verdict::within;
  for (const auto& [what, change] : {std::pair{"time", total.seconds}, {energy, total.joules}}) {
    const Verdict verdict = judge(change, percent / 100);
    worst = std::max(worst, verdict);
    if (verdict != Verdict::regression) continue;
    fmt::print(stderr, "layerwatt: A {}'s {} rose by {}more than {:g}% and the noise.\n",
               total.name, what,
               change.relative ? fmt::format("{:.1f}%, ", 100 * *change.relative) : "", percent);
  }
  if (worst == Verdict::unknown) {
    throw Error{fmt::format(
        "Cannot tell a rise of more than {:g}% from noise: there are too few steps. Record at "
        "least two on each side, after warm-up.",
        percent)};
  }
  return worst == Verdict::regression ? kThresholdPassed : 0;
}

int compare_paths(Arguments arguments) {
  CompareRequest request;
  while (arguments.next()) {
    if (!arguments.is_option()) {
      request.paths.emplace_back(arguments.word());
    } else if (arguments.is_flag("-h") || arguments.is_flag("--help")) {
      return write_help(kCompareCommand);
    } else if (arguments.word() == "--fail-above") {
      request.percent = arguments.number<double>("a percentage such as 5");
    } else if (arguments.word() == "--format") {
      request.format = arguments.value();
    } else if (arguments.is_flag("--ascii")) {
      request.table.ascii = true;
    } else if (arguments.is_flag("--full")) {
      request.table.full = true;
    } else if (arguments.word() == "--per") {
      request.per = parse_per(arguments.value());
    } else {
      throw arguments.unknown();
    }
  }
  check_request(request);
  ProgressLine progress;
  // Only the profiles are kept, so that two large traces are never open at once.
  const Profile before = Results{std::span{request.paths}.first(1)}.profile();
  const Profile after = Results{std::span{request.paths}.last(1)}.profile();
  progress.wipe();
  const Comparison comparison = compare(before, after, request.per);
  write_output(request.format == "json" ? to_json(comparison)
                                        : to_table(comparison, request.table));
  return request.percent ? apply_threshold(comparison, *request.percent) : 0;
}

}  // namespace

const Command kCompareCommand{"compare", "compare BEFORE AFTER [options]", kCompareHelp,
                              compare_paths};

}  // namespace layerwatt::cli
