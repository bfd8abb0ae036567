#include "report/table/layout.hpp"

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/text.hpp"

namespace layerwatt {

namespace {

constexpr std::size_t kWidestName = 44;  // Past this, a name gives way before any column does.
constexpr std::size_t kNarrowestName = 12;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }

std::vector<std::size_t> column_widths(const std::vector<Row>& rows,
                                       std::vector<std::size_t> least) {
  for (const Row& row : rows) {
    least.resize(std::max(least.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      least[i] = std::max(least[i], display_width(row[i]));
    }
  }
  return least;
}

}  // namespace

std::string wrap(const std::string& text, std::string_view indent, std::size_t most) {
  std::string out;
  std::size_t width = 0;
  std::istringstream words{text};
  for (std::string word; words >> word;) {
    if (width > 0) {
      const bool fits = width + 1 + display_width(word) <= most;
      out += fits ? " " : "\n" + std::string{indent};
      width = fits ? width + 1 : indent.size();
    }
    out += word;
    width += display_width(word);
  }
  return out + "\n";
}

std::string align(const std::vector<Row>& rows, const TableLayout& layout) {
  const std::vector<std::size_t> widths = column_widths(rows, layout.least_widths);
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

void fit_columns(std::vector<Row>& rows, std::size_t width,
                 const std::vector<std::size_t>& optional) {
  const auto body = std::ranges::find_if(rows, &Row::empty);
  std::vector<std::size_t> widths = column_widths(rows, {});
  std::size_t rest = 0;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    const auto filled = [&](const Row& row) { return i < row.size() && !row[i].empty(); };
    widths[i] = std::any_of(body, rows.end(), filled) ? widths[i] + 2 : 0;
    rest += widths[i];
  }
  for (const std::size_t column : optional) {
    if (std::min(widths[0], kWidestName) + rest <= width) break;
    rest -= widths[column];
    for (Row& row : rows) {
      if (column < row.size()) row[column].clear();
    }
  }
  const std::size_t room = std::max(width - std::min(width, rest), kNarrowestName);
  for (Row& row : rows) {
    if (!row.empty()) row[0] = abridged(row[0], room);
  }
}

std::string abridged(const std::string& text, std::size_t width) {
  if (display_width(text) <= width) return text;
  const std::string_view whole = text;
  const std::size_t room = width - std::min<std::size_t>(width, 3);
  std::size_t head = 0;
  for (std::size_t next = 1; next < text.size(); ++next) {
    if (is_continuation(text[next])) continue;
    if (display_width(whole.substr(0, next)) > room / 2) break;
    head = next;
  }
  std::size_t tail = text.size();
  for (std::size_t next = tail; next-- > head;) {
    if (is_continuation(text[next])) continue;
    if (display_width(whole.substr(next)) > room - (room / 2)) break;
    tail = next;
  }
  return text.substr(0, head) + "..." + text.substr(tail);
}

std::string shortened(std::string_view text, std::size_t bytes) {
  if (text.size() <= bytes) return std::string{text};
  while (bytes > 0 && is_continuation(text[bytes])) --bytes;
  return std::string{text.substr(0, bytes)} + "...";
}

std::string spaced(std::string_view key) {
  std::string words{key};
  std::ranges::replace(words, '_', ' ');
  return words;
}

}  // namespace layerwatt
