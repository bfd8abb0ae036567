#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/units.hpp"
#include "report/count_report.hpp"
#include "report/table/layout.hpp"

namespace layerwatt {
namespace {

constexpr std::ptrdiff_t kCountRows = 60;

std::string with_commas(std::uint64_t count) {
  std::string text = std::to_string(count);
  for (std::size_t end = text.size(); end > 3; end -= 3) text.insert(end - 3, ",");
  return text;
}

std::size_t depth_that_fits(const Counts& counts) {
  const auto rows = [&](std::size_t depth) {
    return std::ranges::count_if(counts.layers,
                                 [&](const CountedLayer& layer) { return layer.depth <= depth; });
  };
  std::size_t depth = 1;
  while (rows(depth) < std::ssize(counts.layers) && rows(depth + 1) <= kCountRows) ++depth;
  return depth;
}

/// Each column's heading and cell. What is unknown for the model is so for all, and is left out.
std::vector<std::pair<std::string, std::string>> counted_cells(const Counts& counts,
                                                               const CountedLayer& layer) {
  const auto macs = [&](const WorkCount& amount) {
    return with_commas(amount.macs) + (layer.complete ? "" : "+");
  };
  const auto& [forward, backward, recompute] = layer.total;
  std::vector<std::pair<std::string, std::string>> cells{{"Params", with_commas(layer.params)},
                                                         {"MACs", macs(forward)}};
  if (counts.backward) cells.emplace_back("Backward", macs(backward));
  if (counts.layers.front().total.back().macs > 0) cells.emplace_back("Recompute", macs(recompute));
  cells.emplace_back("Element-wise", with_commas(forward.elementwise));
  const Memory& memory = layer.memory;
  for (const auto& [heading, bytes] :
       {std::pair{"Weights", memory.parameters},
        {"Gradients", counts.backward ? memory.gradients : std::nullopt},
        {"Optimizer", memory.optimizer},
        {"Outputs", memory.outputs},
        {"Saved", memory.saved}}) {
    if (bytes) cells.emplace_back(heading, format_bytes(static_cast<double>(*bytes)));
  }
  return cells;
}

}  // namespace

std::string to_table(const Counts& counts, std::optional<std::size_t> depth, bool ascii) {
  const std::size_t deepest = depth ? *depth : depth_that_fits(counts);
  std::vector<Row> rows{{"Layer", "Type"}, {}};
  for (const auto& cell : counted_cells(counts, counts.layers.front())) {
    rows.front().push_back(cell.first);
  }
  for (const CountedLayer& layer : counts.layers) {
    if (layer.depth > deepest) continue;
    const std::string name = layer.depth == 0 ? "(model)" : printable(layer.short_name, ascii);
    Row row{std::string(2 * layer.depth, ' ') + name, printable(layer.type, ascii)};
    for (const auto& cell : counted_cells(counts, layer)) row.push_back(cell.second);
    rows.push_back(std::move(row));
  }
  std::string text = align(rows, {ascii ? "-" : "─", 2}) + "\n";
  text += wrap("One call, children included. A MAC is two FLOPs.", "");
  if (!counts.uncounted.empty()) {
    text +=
        wrap(fmt::format("The counts marked + are incomplete: there is no rule for {}. Give one "
                         "with rules=.",
                         printable(fmt::to_string(fmt::join(counts.uncounted, ", ")), ascii)),
             "");
  }
  return text;
}

}  // namespace layerwatt
