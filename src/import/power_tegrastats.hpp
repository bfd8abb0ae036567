// Turns the output of a Jetson's tegrastats, which is no table, into one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace layerwatt {

struct Tegrastats {
  std::string table;  ///< CSV: the time, and the present power of each rail.
  std::string rail;   ///< The column to use by default: the board's input, or else the GPU's rail.
  bool is_board = false;
};

/// Nothing if the text is not from tegrastats.
std::optional<Tegrastats> read_tegrastats(std::string_view text);

}  // namespace layerwatt
