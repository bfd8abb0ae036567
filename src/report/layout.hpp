// Text for a terminal. What goes in must be printable already.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace layerwatt {

using Row = std::vector<std::string>;

/// A paragraph, whose later lines start with `indent`.
std::string wrap(const std::string& text, std::string_view indent);

/// Text to the left and figures to the right. An empty row is a rule.
std::string align(const std::vector<Row>& rows, std::string_view rule, std::size_t text_columns);

}  // namespace layerwatt
