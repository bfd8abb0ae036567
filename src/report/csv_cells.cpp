#include "report/csv_cells.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace layerwatt {

std::string escape_formula(std::string_view raw) {
  const std::string text = printable(raw);
  // A spreadsheet runs a cell that starts like a formula, quoted or not.
  const std::size_t first = text.find_first_not_of(' ');
  return first != std::string::npos && text.find_first_of("=+-@") == first ? "'" + text : text;
}

std::string text_cell(std::string_view raw) {
  std::string text = escape_formula(raw);
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char character : text) quoted.append(character == '"' ? 2 : 1, character);
  return quoted + "\"";
}

std::string number_cell(std::optional<double> number) {
  return number ? fmt::format("{}", *number) : "";
}

}  // namespace layerwatt
