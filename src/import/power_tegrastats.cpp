#include "import/power_tegrastats.hpp"

#include <algorithm>
#include <map>

#include "import/power_table.hpp"

namespace layerwatt {
namespace {

constexpr std::size_t kMaxRails = 32;

/// The present milliwatts of each rail. A rail is "VDD_IN 5500mW/5400mW", the second figure being
/// the mean since the start. Older releases leave the unit out.
std::map<std::string_view, std::string_view> rails_in(std::string_view line) {
  std::map<std::string_view, std::string_view> rails;
  const auto words = split_cells(line, ' ');
  for (std::size_t i = 1; i < words.size() && rails.size() < kMaxRails; ++i) {
    const std::string_view word = words[i];
    if (word.find('/') != std::string_view::npos &&
        word.find_first_not_of("0123456789mW/") == std::string_view::npos) {
      rails[words[i - 1]] = word.substr(0, word.find_first_of("m/"));
    }
  }
  return rails;
}

}  // namespace

std::optional<Tegrastats> read_tegrastats(std::string_view text) {
  const std::string_view start = text.substr(0, 4096);
  const std::size_t memory = start.find("RAM ");
  if (memory == std::string_view::npos || start.find(" CPU [", memory) == std::string_view::npos) {
    return std::nullopt;
  }
  const auto rails = rails_in(filled_lines(start.substr(memory)).front());

  Tegrastats found{.table = "timestamp"};
  for (const auto& [name, milliwatts] : rails) {
    found.table += "\t" + std::string{name} + " [mW]";
    if (found.is_board) continue;
    found.is_board = name == "VDD_IN" || name == "POM_5V_IN";
    if (found.is_board || name.find("GPU") != std::string_view::npos) found.rail = name;
  }
  for (const std::string_view line : filled_lines(text)) {
    const std::size_t after_time = line.find("RAM ");
    if (after_time == std::string_view::npos) continue;
    found.table += "\n" + std::string{line.substr(0, after_time)};
    auto present = rails_in(line.substr(after_time));
    for (const auto& [name, milliwatts] : rails) found.table += "\t" + std::string{present[name]};
  }
  return found;
}

}  // namespace layerwatt
