#include <fmt/format.h>

#include <algorithm>

#include "report/report.hpp"
#include "report/table/text_style.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kChangedLayers = 20;

/// The change, and its noise.
std::pair<std::string, std::string> change_cells(const Change& change, const TextStyle& style) {
  const std::string mark = change.beyond_noise == true ? " *" : "  ";
  if (!change.before && !change.after) return {};
  if (!change.difference) return {change.before ? "gone  " : "new  ", ""};
  if (!change.relative) return {*change.difference > 0 ? "from 0" + mark : "", ""};
  return {fmt::format("{:+.1f}%{}", 100 * *change.relative, mark),
          change.noise ? style.plus_minus + format_percent(*change.noise / *change.before) : "?"};
}

Row change_row(std::string label, const CostChange& cost, const TextStyle& style) {
  const auto [time, time_noise] = change_cells(cost.seconds, style);
  const auto [energy, energy_noise] = change_cells(cost.joules, style);
  return {
      std::move(label), style.time(cost.seconds.before),  style.time(cost.seconds.after),  time,
      time_noise,       style.joules(cost.joules.before), style.joules(cost.joules.after), energy,
      energy_noise};
}

}  // namespace

std::string to_table(const Comparison& comparison, bool ascii) {
  const TextStyle style{comparison.source, ascii};
  std::string out{kTableOpening};
  out += comparison.per_step ? fmt::format("one step, from {} before and {} after",
                                           comparison.steps_before, comparison.steps_after)
                             : "whole runs";
  if (comparison.source != Source::none) {
    out += fmt::format("; energy is {}", name_of(comparison.source));
  }
  std::vector<Row> rows{
      {"", "time", "time", "", "", style.energy_word, style.energy_word, "", ""},
      {"", "before", "after", "change  ", "noise", "before", "after", "change  ", "noise"},
      {},
      change_row(comparison.total.name, comparison.total, style)};
  for (const CostChange& part : comparison.breakdown) {
    if (part.seconds.before > 0 || part.seconds.after > 0) {
      rows.push_back(change_row("  " + spaced(part.name), part, style));
    }
  }
  // List first the layers that changed beyond the noise, appeared or disappeared.
  std::vector<const CostChange*> layers;
  layers.reserve(comparison.layers.size());
  for (const CostChange& layer : comparison.layers) layers.push_back(&layer);
  std::ranges::stable_partition(layers, [](const CostChange* layer) {
    return !layer->seconds.difference || layer->seconds.beyond_noise == true ||
           layer->joules.beyond_noise == true;
  });
  layers.resize(std::min(layers.size(), kChangedLayers));
  if (!layers.empty()) rows.emplace_back();
  for (const CostChange* layer : layers) {
    rows.push_back(
        change_row(layer->name.empty() ? "(model)" : style.text(layer->name), *layer, style));
  }
  out += ".\n\n" + style.table(std::move(rows), 1) + "* beyond the noise (95%).";
  if (layers.size() < comparison.layers.size()) {
    out += fmt::format(" {} more layers are in --format json.",
                       comparison.layers.size() - layers.size());
  }
  return out + "\n" + style.warnings(comparison.warnings);
}

}  // namespace layerwatt
