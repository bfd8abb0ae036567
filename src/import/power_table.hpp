// Finds the table in the text of a power log: its separator, its header and its rows.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace layerwatt {

/// It refers to the text that it was made from.
class PowerTable {
 public:
  using Cells = std::vector<std::string_view>;

  explicit PowerTable(std::string_view text);

  /// The names in the row just above the data, one for each column. All are empty if there is none.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  /// The same with the row above that in front, for a header on two rows.
  [[nodiscard]] const std::vector<std::string>& long_names() const { return long_names_; }
  [[nodiscard]] bool has_header() const { return has_header_; }
  /// Whether commas both part the cells and mark the decimals, so that rows have too many cells.
  [[nodiscard]] bool has_split_numbers() const { return has_split_numbers_; }

  /// The lines of data, without blank ones, comments and repeats of the header.
  [[nodiscard]] const std::vector<std::string_view>& rows() const { return rows_; }
  /// One trimmed cell for each column.
  [[nodiscard]] Cells cells(std::string_view row) const;
  /// A column's cells in a few stretches of rows from all over the table, to tell what it holds.
  [[nodiscard]] const Cells& sample(std::size_t column) const { return samples_[column]; }

 private:
  void read_header(std::vector<std::string_view> lines);

  char separator_ = ',';
  bool has_header_ = false;
  bool has_split_numbers_ = false;
  std::vector<std::string> names_;
  std::vector<std::string> long_names_;
  std::vector<std::string_view> rows_;
  std::vector<Cells> samples_;
};

/// The lines that hold more than separators, whatever their endings.
std::vector<std::string_view> filled_lines(std::string_view text);
/// Trimmed, and without their quotes. With a space for `separator`, a run of them counts once.
PowerTable::Cells split_cells(std::string_view line, char separator);

}  // namespace layerwatt
