// Parses the cells of a power log, as tools write them or as spreadsheets re-save them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/time.hpp"

namespace layerwatt::power_cells {

/// Without spaces and quotes at its ends.
std::string_view trim(std::string_view cell);
std::string lower_case(std::string_view text);

/// A cell such as "1 298,5 W", taken apart.
struct Quantity {
  std::string digits;  ///< With a decimal point and no grouping: "1298.5".
  double value = 0;
  std::string unit;  ///< In lower case, or empty.
};
std::optional<Quantity> quantity(std::string_view cell);

/// The watts in one "w", "mw", "kw" and so on. Nothing for any other word.
std::optional<double> watts_in(std::string_view unit);
/// The nanoseconds in one "s", "ms" and so on. Nothing for any other word.
std::optional<Nanos> nanos_in(std::string_view unit);

/// `unit` is the column's, in watts. A unit in the cell replaces it.
std::optional<double> watts(std::string_view cell, double unit);
/// A time given as a number, kept exact to the nanosecond. Without a unit it is seconds, unless it
/// is so large that it must be Unix time in a smaller unit.
std::optional<Nanos> seconds(std::string_view cell, std::optional<Nanos> unit);

/// One way to read a date and time.
struct Calendar {
  bool day_first = false;
  bool utc = false;  ///< For times that name no zone.
};
/// The Unix time of a date and a time with seconds, perhaps followed by a zone such as "+0200".
std::optional<Nanos> timestamp(std::string_view cell, Calendar calendar);
/// The Unix time nearest to `near` at which a clock showed this time of day.
std::optional<Nanos> time_of_day(std::string_view cell, Calendar calendar, Nanos near);
/// The Unix time of a spreadsheet's date, which counts days from the end of 1899.
std::optional<Nanos> serial_date(std::string_view cell, Calendar calendar);

}  // namespace layerwatt::power_cells
