#include "import/power_cells.hpp"

#include <algorithm>
#include <cmath>
#include <ctime>

#include "base/text.hpp"

namespace layerwatt::power_cells {
namespace {

constexpr Nanos kMaxSeconds = 4'000'000'000;  // Sums of two such times still fit.

std::string_view trim(std::string_view cell) {
  constexpr std::string_view kPadding = " \t\"'\xC2\xA0";
  cell.remove_prefix(std::min(cell.find_first_not_of(kPadding), cell.size()));
  return cell.substr(0, cell.find_last_not_of(kPadding) + 1);
}

std::string with_point(std::string_view cell) {
  std::string text{cell};
  std::ranges::replace(text, ',', '.');
  return text;
}

Nanos fraction(std::string_view digits) {
  std::string padded{digits};
  padded.resize(9, '0');
  return parse_number<Nanos>(padded).value_or(0);
}

}  // namespace

std::string plain_text(std::string bytes) {
  const bool little = bytes.starts_with("\xFF\xFE");
  if (!little && !bytes.starts_with("\xFE\xFF")) {
    return bytes.starts_with("\xEF\xBB\xBF") ? bytes.substr(3) : bytes;
  }
  std::string text;
  for (std::size_t at = little ? 2 : 3; at < bytes.size(); at += 2) text += bytes[at];
  return text;
}

std::string_view take_line(std::string_view& text) {
  const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  return line;
}

char find_separator(std::string_view header) {
  for (const char separator : {';', '\t'}) {
    if (header.find(separator) != std::string_view::npos) return separator;
  }
  return ',';
}

std::vector<std::string_view> split(std::string_view line, char separator) {
  std::vector<std::string_view> cells;
  bool quoted = false;
  std::size_t start = 0;
  for (std::size_t at = 0; at <= line.size(); ++at) {
    if (at == line.size() || (line[at] == separator && !quoted)) {
      cells.push_back(trim(line.substr(start, at - start)));
      start = at + 1;
    } else if (line[at] == '"') {
      quoted = !quoted;
    }
  }
  return cells;
}

std::optional<double> watts(std::string_view cell) {
  if (cell.ends_with('W')) cell = trim(cell.substr(0, cell.size() - 1));
  const auto value = parse_number<double>(with_point(cell));
  return value && *value >= 0 && *value <= 1e6 ? value : std::nullopt;
}

std::optional<Nanos> seconds(std::string_view cell) {
  const std::string text = with_point(cell);
  const auto value = parse_number<double>(text);
  if (!value || !(std::abs(*value) < kMaxSeconds)) return std::nullopt;
  const std::size_t point = text.find('.');
  if (*value < 1 || point == std::string::npos || text.find_first_of("eE") != std::string::npos) {
    return std::llround(*value * 1e9);
  }
  return (parse_number<Nanos>(text.substr(0, point)).value_or(0) * kSecond) +
         fraction(text.substr(point + 1));
}

std::optional<Nanos> timestamp(std::string_view cell, Calendar calendar) {
  constexpr std::string_view kDigits = "0123456789";
  std::vector<std::string_view> fields;
  for (std::size_t at = cell.find_first_of(kDigits); at != std::string_view::npos;) {
    const std::size_t end = std::min(cell.find_first_not_of(kDigits, at), cell.size());
    fields.push_back(cell.substr(at, end - at));
    at = cell.find_first_of(kDigits, end);
  }
  if (fields.size() < 6 || fields.size() > 7) return std::nullopt;
  const auto field = [&](std::size_t i) {
    return parse_number<std::int16_t>(fields[i]).value_or(-1);
  };
  const bool year_first = fields[0].size() == 4;
  const std::size_t day = calendar.day_first ? 0 : 1;
  int year = field(year_first ? 0 : 2);
  if (year >= 0 && year < 100) year += 2000;
  std::tm time{.tm_sec = field(5),
               .tm_min = field(4),
               .tm_hour = field(3),
               .tm_mday = field(year_first ? 2 : day),
               .tm_mon = field(year_first ? 1 : 1 - day) - 1,
               .tm_year = year - 1900,
               .tm_isdst = -1};
  if (cell.ends_with("AM") || cell.ends_with("PM")) {
    time.tm_hour = (time.tm_hour % 12) + (cell.ends_with("PM") ? 12 : 0);
  }
  const auto within = [](int value, int low, int high) { return value >= low && value <= high; };
  if (!within(year, 1970, 2090) || !within(time.tm_mon, 0, 11) || !within(time.tm_mday, 1, 31) ||
      !within(time.tm_hour, 0, 23) || !within(time.tm_min, 0, 59) || !within(time.tm_sec, 0, 60)) {
    return std::nullopt;
  }
  const std::time_t whole = calendar.utc ? ::timegm(&time) : std::mktime(&time);
  return (whole * kSecond) + (fields.size() == 7 ? fraction(fields[6]) : 0);
}

}  // namespace layerwatt::power_cells
