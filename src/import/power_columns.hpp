// Tells which columns of a power log hold the time, the power and the GPU, from their names and
// their cells.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "import/power_table.hpp"

namespace layerwatt {

struct TimeColumn {
  enum class Form : std::uint8_t { number, dated, time_of_day };

  std::size_t index = 0;
  Form form = Form::number;
  std::optional<std::size_t> date;  ///< The column that holds the date, if this one lacks it.
  std::optional<Nanos> unit;        ///< Of a number, if the name states it.
  bool is_ours = false;             ///< It is `t_s`, of layerwatt's own format for one GPU.
};

struct PowerColumn {
  std::size_t index = 0;
  std::string name;
  double unit = 1;        ///< In watts.
  bool averaged = false;  ///< Its name says that it is NVIDIA's mean over a second.
  bool guessed = false;   ///< Neither its name nor its cells say that it is a power.
};

struct PowerColumns {
  TimeColumn time;
  std::vector<PowerColumn> powers;  ///< Several if there is a column for each GPU.
  std::optional<std::size_t> gpu;   ///< The column that says which GPU a row is about.
};

/// `time` and `power` are what the user called the columns, if anything: a name, or a number from
/// 1. Throws Error, naming `path`, if a column cannot be told.
PowerColumns find_power_columns(const PowerTable& table, std::string_view time,
                                std::string_view power, const std::filesystem::path& path);

}  // namespace layerwatt
