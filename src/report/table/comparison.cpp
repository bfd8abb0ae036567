#include <fmt/format.h>

#include <algorithm>

#include "report/report.hpp"
#include "report/table/text_style.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kChangedLayers = 20;
constexpr std::size_t kChangedRoles = 12;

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

/// Those that changed beyond the noise, appeared or disappeared come first.
std::vector<RoleChange> unfolded_rows(const Comparison& comparison) {
  std::vector<RoleChange> rows;
  rows.reserve(comparison.layers.size());
  for (const CostChange& layer : comparison.layers) rows.push_back({layer});
  std::ranges::stable_partition(rows, [](const RoleChange& row) {
    return !row.seconds.difference || row.seconds.beyond_noise == true ||
           row.joules.beyond_noise == true;
  });
  return rows;
}

/// The wrappers that every name begins with, such as "base_model.model.".
std::string shared_wrappers(std::span<const RoleChange> rows) {
  std::optional<std::string> shared;
  for (const RoleChange& row : rows) {
    if (row.name.empty()) continue;
    if (!shared) shared = row.name.substr(0, row.name.find('*'));
    shared->erase(std::ranges::mismatch(*shared, row.name).in1, shared->end());
  }
  const std::string prefix = shared.value_or("");
  return std::ranges::count(prefix, '.') < 2 ? "" : prefix.substr(0, prefix.rfind('.') + 1);
}

}  // namespace

std::string to_table(const Comparison& comparison, const TableOptions& options) {
  const TextStyle style{comparison.source, options.ascii, options.width};
  std::string out{kTableOpening};
  const bool per_step = comparison.per == Per::step;
  out += comparison.per == Per::run ? "whole runs"
                                    : fmt::format("one {}, from {}{} before and {} after",
                                                  name_of(comparison.per), comparison.steps_before,
                                                  per_step ? "" : " steps", comparison.steps_after);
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
  std::vector<RoleChange> layers = options.full ? unfolded_rows(comparison) : comparison.roles;
  const std::size_t all = layers.size();
  layers.resize(std::min(all, options.full ? kChangedLayers : kChangedRoles));
  const std::string wrappers = options.full ? "" : shared_wrappers(layers);
  const auto inner = [&](const std::string& name) {
    return style.text(name.starts_with(wrappers) ? name.substr(wrappers.size()) : name);
  };
  if (!layers.empty()) rows.emplace_back();
  for (const RoleChange& layer : layers) {
    std::string label = layer.name.empty() ? "(model)" : inner(layer.name);
    if (layer.members > 1) label += fmt::format(" x{}", layer.members);
    rows.push_back(change_row(std::move(label), layer, style));
    if (layer.odd) rows.push_back(change_row("  " + inner(layer.odd->name), *layer.odd, style));
  }
  // Where it is too wide, the noise goes first: the stars still show it.
  out +=
      ".\n\n" +
      (options.full ? style.table(std::move(rows), 1) : style.fitted(std::move(rows), 1, {8, 4})) +
      "* beyond the noise (95%).";
  if (layers.size() < all) {
    out += fmt::format(" {} more layers are in --format json.", all - layers.size());
  }
  if (!wrappers.empty()) out += "\nNames begin with " + style.text(wrappers);
  return out + "\n" + style.warnings(comparison.warnings);
}

}  // namespace layerwatt
