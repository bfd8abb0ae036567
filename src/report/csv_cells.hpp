// CSV cells that are safe to open in a spreadsheet.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace layerwatt {

/// Escapes text so that a spreadsheet will not run it as a formula. It adds no CSV quoting.
std::string escape_formula(std::string_view raw);
std::string text_cell(std::string_view raw);
std::string number_cell(std::optional<double> number);

}  // namespace layerwatt
