// Parses the cells of a power log, as tools write them or as spreadsheets re-save them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

namespace layerwatt::power_cells {

/// Without a byte-order mark, and narrowed if it was UTF-16.
std::string plain_text(std::string bytes);
/// Takes the next line off `text`, whatever its ending.
std::string_view take_line(std::string_view& text);
char find_separator(std::string_view header);
/// Trimmed, and without their quotes.
std::vector<std::string_view> split(std::string_view line, char separator);

/// A number with a decimal point or comma, and perhaps "W" after it.
std::optional<double> watts(std::string_view cell);
/// Seconds, kept exact to the nanosecond.
std::optional<Nanos> seconds(std::string_view cell);

/// One way to read a date and time.
struct Calendar {
  bool day_first = false;
  bool utc = false;
};
/// Unix time. It needs a date, and a time with seconds.
std::optional<Nanos> timestamp(std::string_view cell, Calendar calendar);

}  // namespace layerwatt::power_cells
