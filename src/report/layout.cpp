#include "report/layout.hpp"

#include <algorithm>
#include <sstream>

#include "model/text.hpp"

namespace layerwatt {

constexpr std::size_t kLineWidth = 100;

std::string wrap(const std::string& text, std::string_view indent) {
  std::string out;
  std::size_t width = 0;
  std::istringstream words{text};
  for (std::string word; words >> word;) {
    if (width > 0) {
      const bool fits = width + 1 + display_width(word) <= kLineWidth;
      out += fits ? " " : "\n" + std::string{indent};
      width = fits ? width + 1 : indent.size();
    }
    out += word;
    width += display_width(word);
  }
  return out + "\n";
}

std::string align(const std::vector<Row>& rows, std::string_view rule, std::size_t text_columns) {
  std::vector<std::size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], display_width(row[i]));
    }
  }
  std::string out;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      if (row.empty()) {
        for (std::size_t n = widths[i] + (i > 0 ? 2 : 0); n > 0; --n) line += rule;
        continue;
      }
      const std::string padding(widths[i] - display_width(row[i]), ' ');
      line += (i > 0 ? "  " : "") + (i < text_columns ? row[i] + padding : padding + row[i]);
    }
    out += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return out;
}

}  // namespace layerwatt
