#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "report/report.hpp"
#include "report/table/answers.hpp"
#include "report/table/folded.hpp"
#include "report/table/layers.hpp"
#include "report/table/ranks.hpp"
#include "report/table/text_style.hpp"
#include "schema/step_parts.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kTopRows = 10;
constexpr std::size_t kBriefTopRows = 5;
constexpr std::size_t kRegionRows = 60;
constexpr std::size_t kBriefAdvice = 3;
constexpr std::size_t kTopNameBytes = 80;

std::string step_table(const Steps& steps, const TextStyle& style) {
  if (!steps.mean_seconds || !steps.breakdown) return "";
  std::vector<Row> rows{{"Step", "mean", "spread", "share"}, {}};
  const auto means = parts_of(steps.breakdown);
  const auto spreads = parts_of(steps.breakdown_stddev);
  for (std::size_t i = 0; i < kStepParts.size(); ++i) {
    if (means[i].value_or(0) <= 0) continue;
    rows.push_back({spaced(kStepParts[i]), style.time(means[i]),
                    spreads[i] ? style.plus_minus + " " + style.time(spreads[i]) : "",
                    format_percent(*means[i] / *steps.mean_seconds)});
  }
  return "\n" + style.table(std::move(rows), 1);
}

std::string device_lines(const Operations& operations, const TextStyle& style) {
  std::string out;
  for (std::size_t i = 0; operations.ranks.size() > 1 && i < operations.ranks.size(); ++i) {
    const RankSteps& rank = operations.ranks[i];
    out += fmt::format("Rank {} takes {} a step.\n", rank.rank, style.time(rank.mean_seconds));
  }
  for (const auto& [name, utilisation] : operations.devices) {
    if (!utilisation) continue;
    out += fmt::format("{} runs kernels {} of the time.\n", style.text(name),
                       format_percent(*utilisation));
  }
  for (const auto& [share, words] :
       {std::pair{operations.half_share, "of device compute is in 16 bits or fewer"},
        {operations.devices.empty() ? std::nullopt : operations.device_share,
         "of operators' executions are on a device"},
        {operations.eager_share, "of operators' time is eager"}}) {
    if (share) out += fmt::format("{} {}.\n", format_percent(*share), words);
  }
  return out.empty() ? out : "\n" + out;
}

/// The first few of `items`, whose figures `cells` gives.
template <typename Item, typename Cells>
std::string top_table(const std::vector<Item>& items, std::size_t most, Row heading,
                      const TextStyle& style, Cells cells) {
  if (items.empty()) return "";
  const std::size_t count = std::min(items.size(), most);
  if (count < items.size()) heading[0] += fmt::format(" (top {} of {})", count, items.size());
  std::vector<Row> rows{std::move(heading), {}};
  for (std::size_t i = 0; i < count; ++i) {
    Row& row = rows.emplace_back(cells(items[i]));
    row.insert(row.begin(), {shortened(style.text(items[i].name), kTopNameBytes),
                             std::to_string(items[i].calls)});
  }
  return "\n" + style.fitted(std::move(rows), 1);
}

std::string operation_tables(const Operations& operations, std::size_t most,
                             const TextStyle& style) {
  return top_table(operations.operators, most,
                   {"Operators", "Calls", "host time", "device time", "MACs", "GFLOP/s"}, style,
                   [&](const Operator& one) {
                     return Row{style.time(one.self_seconds), style.time(one.device_seconds),
                                one.macs ? format_count(*one.macs) : "",
                                one.gflops_per_second ? format_plain(*one.gflops_per_second) : ""};
                   }) +
         top_table(operations.kernels, most, {"Kernels", "Calls", "time", style.energy_word}, style,
                   [&](const Kernel& one) {
                     return Row{style.time(one.seconds), style.joules(one.joules)};
                   }) +
         (operations.window_steps
              ? fmt::format("Operators and kernels are those of {} traced steps.\n",
                            *operations.window_steps)
              : "");
}

/// In the order of their first use. If there are too many, it is the longest that are shown.
std::string region_table(const std::vector<RegionCost>& regions, std::size_t most,
                         const TextStyle& style) {
  if (regions.empty()) return "";
  std::vector<const RegionCost*> shown;
  shown.reserve(regions.size());
  for (const RegionCost& region : regions) shown.push_back(&region);
  std::vector<Row> rows{{"Region", "Calls", "time", style.energy_word, "tokens", "per token"}, {}};
  if (shown.size() > most) {
    std::ranges::stable_sort(shown, std::greater{}, &RegionCost::seconds);
    shown.resize(most);
    rows[0][0] += fmt::format(" (top {} of {})", most, regions.size());
  }
  for (const RegionCost* region : shown) {
    rows.push_back({style.text(region->name), std::to_string(region->calls),
                    style.time(region->seconds), style.joules(region->joules),
                    region->tokens ? std::to_string(*region->tokens) : "",
                    style.joules(region->joules_per_token)});
  }
  return "\n" + style.fitted(std::move(rows), 1);
}

std::string returns_line(const Profile& profile, const TextStyle& style) {
  const auto& knee = profile.diminishing_returns;
  if (!knee) return "";
  return style.paragraph(fmt::format(
      "After step {}, the last {} of the improvement took {} of the energy.", knee->after_steps,
      format_percent(knee->improvement_share), format_percent(knee->energy_share)));
}

std::string loss_line(const Profile& profile, const TextStyle& style) {
  if (profile.loss_curve.size() < 2) return "";
  return fmt::format("Loss: from {:#.4g} to {:#.4g}.\n", profile.loss_curve.front().mean_loss,
                     profile.loss_curve.back().mean_loss) +
         returns_line(profile, style);
}

std::string loss_table(const Profile& profile, const TextStyle& style) {
  if (profile.loss_curve.empty()) return "";
  std::vector<Row> rows{{"Steps", "mean loss", style.energy_word, "per unit of loss"}, {}};
  for (const LossBlock& block : profile.loss_curve) {
    rows.push_back({fmt::format("{}-{}", block.first_step + 1, block.first_step + block.steps),
                    fmt::format("{:#.4g}", block.mean_loss), style.joules(block.joules),
                    block.progress == false ? "no progress" : style.joules(block.joules_per_loss)});
  }
  return "\n" + style.table(std::move(rows), 1) + returns_line(profile, style);
}

std::string advice_lines(std::span<const Advice> advice, const TextStyle& style) {
  std::string out = advice.empty() ? "" : "\n";
  for (const Advice& item : advice) {
    const std::string stake = fmt::format(" ({}{} at stake)", style.time(item.seconds),
                                          item.joules ? " and " + style.joules(item.joules) : "");
    out += style.paragraph(
        fmt::format("advice: {}{}. {} {}", style.text(item.title), item.seconds ? stake : "",
                    style.text(item.evidence), style.text(item.fix)),
        "  ");
    if (item.trial) out += style.paragraph(how_to_test(*item.trial), "  ").insert(0, "  ");
  }
  return out;
}

std::string full_report(const Profile& profile, const TableOptions& options) {
  const TextStyle style{profile.source, options.ascii, options.width};
  return run_lines(profile, style) + step_line(profile, style, false) +
         answer_lines(profile, style) + step_table(profile.steps, style) +
         device_lines(profile.operations, style) + layer_tables(profile, options) +
         rank_table(profile, style) + operation_tables(profile.operations, kTopRows, style) +
         region_table(profile.regions, kRegionRows, style) + loss_table(profile, style) +
         advice_lines(profile.advice, style) + style.warnings(profile.warnings);
}

std::string brief_tables(const Profile& profile, const TableOptions& options,
                         const TextStyle& style) {
  const std::span<const Advice> advice = profile.advice;
  return device_lines(profile.operations, style) + folded_tree(profile, options, style) +
         loss_line(profile, style) + rank_table(profile, style) +
         operation_tables(profile.operations, kBriefTopRows, style) +
         region_table(profile.regions, kBriefTopRows, style) +
         advice_lines(advice.first(std::min(advice.size(), kBriefAdvice)), style);
}

}  // namespace

SortOrder parse_sort_order(std::string_view name) {
  if (name == "model") return SortOrder::model;
  if (name == "energy") return SortOrder::energy;
  if (name == "time") return SortOrder::time;
  throw Error{fmt::format("Cannot sort by '{}'. Choose model, energy or time.", printable(name))};
}

std::string to_headline(const Profile& profile, const TableOptions& options) {
  const TextStyle style{profile.source, options.ascii, options.width};
  return run_lines(profile, style) + step_line(profile, style, true) + answer_lines(profile, style);
}

std::string to_table(const Profile& profile, const TableOptions& options) {
  const bool is_flat = options.group || options.filter;
  if (!is_flat && (options.full || options.depth)) return full_report(profile, options);
  const TextStyle style{profile.source, options.ascii, options.width};
  Diagnostics warnings = profile.warnings;
  std::erase_if(warnings, [&](const Diagnostic& warning) {
    return std::ranges::count(options.said, message(warning)) > 0;
  });
  if (is_flat) {
    return run_lines(profile, style) + flat_table(profile, options, style) +
           style.warnings(warnings);
  }
  return to_headline(profile, options) + brief_tables(profile, options, style) +
         style.warnings(warnings) +
         style.paragraph(
             "More: --full or table(full=True); also group, filter and top. To judge a "
             "change: layerwatt compare.");
}

}  // namespace layerwatt
