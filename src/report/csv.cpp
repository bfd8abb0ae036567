#include <fmt/format.h>

#include "model/text.hpp"
#include "report/report.hpp"

namespace layerwatt {
namespace {

std::string text_cell(std::string_view raw) {
  std::string text = printable(raw);
  // A spreadsheet runs a cell that starts like a formula, quoted or not.
  const std::size_t first = text.find_first_not_of(' ');
  if (first != std::string::npos &&
      std::string_view{"=+-@"}.find(text[first]) != std::string::npos) {
    text.insert(0, "'");
  }
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char character : text) quoted.append(character == '"' ? 2 : 1, character);
  return quoted + "\"";
}

template <typename Number>
std::string number_cell(const std::optional<Number>& number) {
  return number ? fmt::format("{}", *number) : "";
}

std::string energy_cells(const std::optional<Energy>& energy) {
  return energy ? fmt::format("{},{},{}", energy->joules, energy->low, energy->high) : ",,";
}

}  // namespace

std::string to_csv(const Profile& profile) {
  std::string out{kCsvOpening};
  out += "joules,joules_low,joules_high,self_joules,params,macs,region,source\n";
  const std::string_view source = name_of(profile.source);
  for (const Layer& layer : profile.layers) {
    for (const Phase phase : kPhases) {
      const auto& cost = layer.in(phase);
      if (!cost) continue;
      out += fmt::format("layer,{},{},{},{},{},{},{},{},{},,{},{}\n", text_cell(layer.name),
                         text_cell(layer.type), name_of(phase), cost->calls, cost->total.seconds,
                         cost->self_seconds, energy_cells(cost->total.energy),
                         number_cell(cost->self_joules), number_cell(layer.params),
                         text_cell(layer.region), source);
    }
  }
  for (const auto& [activity, cost] : profile.outside) {
    const auto joules = cost.energy ? std::optional{cost.energy->joules} : std::nullopt;
    out += fmt::format("outside,{},,,,{},{},{},{},,,,{}\n", name_of(activity), cost.seconds,
                       cost.seconds, energy_cells(cost.energy), number_cell(joules), source);
  }
  return out;
}

}  // namespace layerwatt
