#include "import/power_table.hpp"

#include <algorithm>
#include <span>

#include "import/power_cells.hpp"

namespace layerwatt {
namespace {

using Lines = std::vector<std::string_view>;

constexpr std::size_t kMaxColumns = 1024;
constexpr std::size_t kMaxHeaderLines = 200;

bool is_comment(std::string_view line) { return power_cells::trim(line).starts_with('#'); }

/// Up to four stretches of consecutive lines that are no comments, spread over all of them.
Lines sample_of(const Lines& lines) {
  constexpr std::size_t kStretch = 64;
  Lines sample;
  const std::size_t stride = std::max(kStretch, (lines.size() + 3) / 4);
  for (std::size_t first = 0; first < lines.size(); first += stride) {
    for (std::size_t i = first; i < std::min(first + kStretch, lines.size()); ++i) {
      if (!is_comment(lines[i])) sample.push_back(lines[i]);
    }
  }
  return sample;
}

/// The first of the usual separators that parts most lines. A comma comes late, since it may be the
/// decimal mark of a file that uses another.
char find_separator(const Lines& sample) {
  for (const char separator : {';', '\t', '|', ',', ' '}) {
    const auto parted = std::ranges::count_if(
        sample, [&](std::string_view line) { return split_cells(line, separator).size() > 1; });
    if (2 * parted > std::ssize(sample)) return separator;
  }
  return ',';
}

/// Whether the cell is a number or a time, whole or not.
bool is_value(std::string_view cell) {
  if (cell.find_first_of("0123456789") == std::string_view::npos) return false;
  const auto number = power_cells::quantity(cell);
  return (number && number->unit.size() <= 2) ||
         cell.find_first_not_of("0123456789:/-.,+ TZAPM") == std::string_view::npos ||
         power_cells::timestamp(cell, {.utc = true});
}

std::ptrdiff_t count_filled(const PowerTable::Cells& cells) {
  return std::ssize(cells) - std::ranges::count(cells, "");
}

/// The place of the first line of data: the first to have values where most lines have them.
std::size_t find_first_row(const Lines& lines, const Lines& sample, char separator) {
  std::vector<std::size_t> values(kMaxColumns);
  for (const std::string_view line : sample) {
    const auto cells = split_cells(line, separator);
    for (std::size_t i = 0; i < cells.size(); ++i) values[i] += is_value(cells[i]) ? 1 : 0;
  }
  const std::size_t most = std::ranges::max(values);
  const auto key = static_cast<std::size_t>(
      std::ranges::find_if(values, [&](std::size_t count) { return 4 * count >= 3 * most; }) -
      values.begin());
  const std::size_t last = std::min(lines.size(), kMaxHeaderLines);
  for (std::size_t i = 0; i < last; ++i) {
    const auto cells = split_cells(lines[i], separator);
    if (!is_comment(lines[i]) && count_filled(cells) >= 2 && key < cells.size() &&
        is_value(cells[key])) {
      return i;
    }
  }
  return std::min<std::size_t>(1, lines.size());
}

}  // namespace

Lines filled_lines(std::string_view text) {
  Lines lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.find_first_not_of(" ,;|\t\"\x1A") != std::string_view::npos) lines.push_back(line);
  }
  return lines;
}

PowerTable::Cells split_cells(std::string_view line, char separator) {
  PowerTable::Cells cells;
  bool quoted = false;
  std::size_t start = 0;
  for (std::size_t at = 0; at <= line.size() && cells.size() < kMaxColumns; ++at) {
    if (at == line.size() || (line[at] == separator && !quoted)) {
      if (separator != ' ' || at > start) {
        cells.push_back(power_cells::trim(line.substr(start, at - start)));
      }
      start = at + 1;
    } else if (line[at] == '"') {
      quoted = !quoted;
    }
  }
  return cells;
}

PowerTable::PowerTable(std::string_view text) : rows_{filled_lines(text)} {
  const Lines lines = sample_of(rows_);
  separator_ = find_separator(lines);
  const auto first =
      rows_.begin() + static_cast<std::ptrdiff_t>(find_first_row(rows_, lines, separator_));
  const Lines above{rows_.begin(), first};
  rows_.erase(rows_.begin(), first);
  std::erase_if(rows_, [&](std::string_view row) {
    return is_comment(row) || std::ranges::find(above, row) != above.end();
  });
  read_header(above);

  std::size_t width = names_.size();
  const Lines sample = sample_of(rows_);
  has_split_numbers_ = has_header_ && separator_ == ',' && !sample.empty();
  for (const std::string_view row : sample) {
    const Cells found = split_cells(row, separator_);
    width = std::max(width, found.size());
    has_split_numbers_ = has_split_numbers_ && count_filled(found) > std::ssize(names_) &&
                         row.find('.') == std::string_view::npos;
  }
  names_.resize(width);
  long_names_.resize(width);
  samples_.resize(width);
  for (const std::string_view row : sample) {
    const Cells found = cells(row);
    for (std::size_t i = 0; i < width; ++i) samples_[i].push_back(found[i]);
  }
}

void PowerTable::read_header(Lines lines) {
  // A header may be written as a comment, as dmon's is. But a real header comes before any comment.
  const auto is_header = [&](std::string_view line) {
    return !is_comment(line) && count_filled(split_cells(line, separator_)) >= 2;
  };
  if (std::ranges::any_of(lines, is_header)) std::erase_if(lines, is_comment);
  std::vector<Cells> rows;
  for (std::string_view line : lines) {
    if (is_comment(line)) line.remove_prefix(line.find('#') + 1);
    Cells found = split_cells(line, separator_);
    // A title fills the first cell alone.
    const bool is_title = found.empty() || count_filled(found) == (found[0].empty() ? 0 : 1);
    if (!is_title && line.find_first_not_of("-=|+ ,;\t") != std::string_view::npos) {
      rows.push_back(std::move(found));
    }
  }
  if (rows.empty()) return;
  has_header_ = true;
  names_.assign(rows.back().begin(), rows.back().end());
  long_names_ = names_;
  if (rows.size() < 2) return;
  const Cells& upper = rows[rows.size() - 2];
  long_names_.resize(std::max(names_.size(), upper.size()));
  std::string_view group;  // A merged cell is saved once, and then as empty cells.
  for (std::size_t i = 0; i < long_names_.size(); ++i) {
    if (i < upper.size() && (!upper[i].empty() || long_names_[i].empty())) group = upper[i];
    long_names_[i] = std::string{power_cells::trim(std::string{group} + " " + long_names_[i])};
  }
}

PowerTable::Cells PowerTable::cells(std::string_view row) const {
  Cells found = split_cells(row, separator_);
  found.resize(names_.size());
  return found;
}

}  // namespace layerwatt
