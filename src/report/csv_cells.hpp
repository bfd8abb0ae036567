// CSV cells that are safe to open in a spreadsheet.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace layerwatt {

/// Text that a spreadsheet will show and not run, before any quoting.
std::string inert_text(std::string_view raw);
std::string text_cell(std::string_view raw);
std::string number_cell(std::optional<double> number);

}  // namespace layerwatt
