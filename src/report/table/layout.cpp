#include "report/table/layout.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/text.hpp"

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

std::string align(const std::vector<Row>& rows, const TableLayout& layout) {
  std::vector<std::size_t> widths = layout.least_widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], display_width(row[i]));
    }
  }
  std::string out;
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      const std::string cell = i < row.size() ? row[i] : "";
      const std::string padding(widths[i] - display_width(cell), ' ');
      line.append(i > 0 ? layout.between : "")
          .append(i < layout.text_columns ? cell + padding : padding + cell);
    }
    line += layout.ending;
    if (row.empty()) {
      for (std::size_t n = display_width(std::exchange(line, {})); n > 0; --n) line += layout.rule;
    }
    out += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return out;
}

void drop_empty_columns(std::vector<Row>& rows, std::size_t first) {
  const auto body = std::ranges::find_if(rows, &Row::empty);
  for (std::size_t i = rows.front().size(); i-- > first;) {
    const auto filled = [&](const Row& row) { return !row.empty() && !row[i].empty(); };
    if (std::any_of(body, rows.end(), filled)) continue;
    for (Row& row : rows) {
      if (!row.empty()) row.erase(row.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
}

std::string shortened(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return std::string{text};
  while (bytes > 0 && (static_cast<unsigned char>(text[bytes]) & 0xC0U) == 0x80) --bytes;
  return std::string{text.substr(0, bytes)} + "...";
}

std::string spaced(std::string_view key) {
  std::string words{key};
  std::ranges::replace(words, '_', ' ');
  return words;
}

}  // namespace layerwatt
