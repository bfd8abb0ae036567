// Wraps text and aligns tables for a terminal. Input must have been through `printable` already.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace layerwatt {

using Row = std::vector<std::string>;

inline constexpr std::size_t kLineWidth = 100;

/// A paragraph, whose later lines start with `indent`.
std::string wrap(const std::string& text, std::string_view indent, std::size_t most = kLineWidth);

struct TableLayout {
  std::string_view rule = "-";   ///< What a rule is drawn with.
  std::size_t text_columns = 0;  ///< So many are aligned to the left, and the rest to the right.
  std::string_view between = "  ";
  std::string_view ending;  ///< Of each line.
  std::vector<std::size_t> least_widths;
};

/// An empty row is a rule.
std::string align(const std::vector<Row>& rows, const TableLayout& layout);

/// Removes the columns from `first` on that have nothing below the first rule.
void drop_empty_columns(std::vector<Row>& rows, std::size_t first);

/// Makes the table no wider than `width`, if it can. It removes the `optional` columns in their
/// order, and then shortens the first column.
void fit_columns(std::vector<Row>& rows, std::size_t width,
                 const std::vector<std::size_t>& optional);

/// The text, or its two ends around "..." if it is wider than `width`.
std::string abridged(const std::string& text, std::size_t width);

/// Any text, cut between characters and ended with "..." if it is longer than `bytes`.
std::string shortened(std::string_view text, std::size_t bytes);

/// Replaces underscores with spaces.
std::string spaced(std::string_view key);

}  // namespace layerwatt
