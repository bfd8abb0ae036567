#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "base/error.hpp"
#include "report/report.hpp"
#include "report/table/layers.hpp"
#include "report/table/ranks.hpp"
#include "report/table/text_style.hpp"
#include "schema/step_parts.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kTopRows = 10;
constexpr std::size_t kTopNameBytes = 80;

std::string energy_lines(const Profile& profile, const TextStyle& style) {
  std::string out{kTableOpening};
  if (profile.energy && profile.mean_watts) {
    out += fmt::format("{} {} in {}, {}{} on average", style.joules(profile.energy->joules),
                       name_of(profile.source), style.time(profile.seconds), style.about,
                       format_watts(*profile.mean_watts, style.ascii));
  } else {
    out += style.time(profile.seconds) + ", energy unknown";
  }
  if (style.estimated) out += " (range " + style.range(profile.energy) + ")";
  if (profile.idle_watts) {
    out += ", " + format_watts(*profile.idle_watts, style.ascii) + " when idle";
  }
  return out + "\n" + (profile.method.empty() ? "" : wrap(style.text(message(profile.method)), ""));
}

std::string carbon_line(const Carbon& carbon, const TextStyle& style) {
  if (!carbon.kg) return "";
  std::string line = fmt::format("{}{} CO2e at {:g} g/kWh ({}) and a PUE of {:g}", style.about,
                                 format_grams(*carbon.kg * 1000, style.ascii), carbon.grams_per_kwh,
                                 style.text(carbon.intensity_source), carbon.pue);
  if (carbon.cost) {
    line += fmt::format("; cost {}{:.3g} at {:g} a kWh", style.about, *carbon.cost,
                        carbon.price_per_kwh.value_or(0));
  }
  return wrap(line + ".", "");
}

std::string overhead_line(const std::optional<Overhead>& own, const TextStyle& style) {
  if (!own) return "";
  return wrap(
      fmt::format("Profiling took ~{} of the job's time ({}) and {} of a core beside it.",
                  style.time(own->seconds), format_percent(own->share), format_percent(own->cores)),
      "");
}

std::string step_lines(const Steps& steps, const TextStyle& style) {
  if (!steps.mean_seconds || !steps.breakdown) return "";
  std::string line = fmt::format("{} step{} of {}", steps.count, steps.count == 1 ? "" : "s",
                                 style.time(steps.mean_seconds));
  if (!has_steps(steps)) line = "No steps; one window of " + style.time(steps.mean_seconds);
  if (steps.stddev_seconds) {
    line += " " + style.plus_minus + " " + style.time(steps.stddev_seconds);
  }
  if (steps.warmup > 0) line += fmt::format(" ({} left out as warm-up)", steps.warmup);
  std::vector<Row> rows{{"Step", "mean", "spread", "share"}, {}};
  const auto means = parts_of(steps.breakdown);
  const auto spreads = parts_of(steps.breakdown_stddev);
  for (std::size_t i = 0; i < kStepParts.size(); ++i) {
    if (means[i].value_or(0) <= 0) continue;
    rows.push_back({spaced(kStepParts[i]), style.time(means[i]),
                    spreads[i] ? style.plus_minus + " " + style.time(spreads[i]) : "",
                    format_percent(*means[i] / *steps.mean_seconds)});
  }
  return wrap(line + ".", "") + "\n" + style.table(std::move(rows), 1);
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
std::string top_table(const std::vector<Item>& items, Row heading, const TextStyle& style,
                      Cells cells) {
  if (items.empty()) return "";
  const std::size_t count = std::min(items.size(), kTopRows);
  if (count < items.size()) heading[0] += fmt::format(" (top {} of {})", count, items.size());
  std::vector<Row> rows{std::move(heading), {}};
  for (std::size_t i = 0; i < count; ++i) {
    const auto [first, second] = cells(items[i]);
    rows.push_back({shortened(style.text(items[i].name), kTopNameBytes),
                    std::to_string(items[i].calls), first, second});
  }
  return "\n" + style.table(std::move(rows), 1);
}

std::string operation_tables(const Operations& operations, const TextStyle& style) {
  return top_table(operations.operators, {"Operators", "Calls", "host time", "device time"}, style,
                   [&](const Operator& one) {
                     return std::pair{style.time(one.self_seconds), style.time(one.device_seconds)};
                   }) +
         top_table(operations.kernels, {"Kernels", "Calls", "time", style.energy_word}, style,
                   [&](const Kernel& one) {
                     return std::pair{style.time(one.seconds), style.joules(one.joules)};
                   }) +
         (operations.window_steps
              ? fmt::format("Operators and kernels are those of {} traced steps.\n",
                            *operations.window_steps)
              : "");
}

std::string region_table(const std::vector<RegionCost>& regions, const TextStyle& style) {
  if (regions.empty()) return "";
  std::vector<Row> rows{{"Region", "Calls", "time", style.energy_word, "tokens", "per token"}, {}};
  for (const RegionCost& region : regions) {
    rows.push_back({style.text(region.name), std::to_string(region.calls),
                    style.time(region.seconds), style.joules(region.joules),
                    region.tokens ? std::to_string(*region.tokens) : "",
                    style.joules(region.joules_per_token)});
  }
  return "\n" + style.table(std::move(rows), 1);
}

std::string loss_table(const Profile& profile, const TextStyle& style) {
  if (profile.loss_curve.empty()) return "";
  std::vector<Row> rows{{"Steps", "mean loss", style.energy_word, "per unit of loss"}, {}};
  for (const LossBlock& block : profile.loss_curve) {
    rows.push_back({fmt::format("{}-{}", block.first_step + 1, block.first_step + block.steps),
                    fmt::format("{:#.4g}", block.mean_loss), style.joules(block.joules),
                    block.progress == false ? "no progress" : style.joules(block.joules_per_loss)});
  }
  std::string out = "\n" + style.table(std::move(rows), 1);
  if (const auto& knee = profile.diminishing_returns) {
    out += fmt::format("After step {}, the last {} of the improvement took {} of the energy.\n",
                       knee->after_steps, format_percent(knee->improvement_share),
                       format_percent(knee->energy_share));
  }
  return out;
}

std::string advice_lines(const std::vector<Advice>& advice, const TextStyle& style) {
  std::string out = advice.empty() ? "" : "\n";
  for (const Advice& item : advice) {
    out += wrap(fmt::format("advice: {} ({}{} at stake). {} {}", style.text(item.title),
                            style.time(item.seconds),
                            item.joules ? " and " + style.joules(item.joules) : "",
                            style.text(item.evidence), style.text(item.fix)),
                "  ");
    if (item.trial) out += "  " + how_to_test(*item.trial) + "\n";
  }
  return out;
}

}  // namespace

SortOrder parse_sort_order(std::string_view name) {
  if (name == "model") return SortOrder::model;
  if (name == "energy") return SortOrder::energy;
  if (name == "time") return SortOrder::time;
  throw Error{fmt::format("Cannot sort by '{}'. Choose model, energy or time.", printable(name))};
}

std::string to_table(const Profile& profile, const TableOptions& options) {
  const TextStyle style{profile.source, options.ascii};
  return energy_lines(profile, style) + carbon_line(profile.carbon, style) +
         overhead_line(profile.overhead, style) + step_lines(profile.steps, style) +
         device_lines(profile.operations, style) + layer_tables(profile, options) +
         rank_table(profile, style) + operation_tables(profile.operations, style) +
         region_table(profile.regions, style) + loss_table(profile, style) +
         advice_lines(profile.advice, style) + style.warnings(profile.warnings);
}

}  // namespace layerwatt
