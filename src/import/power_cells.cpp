#include "import/power_cells.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <ctime>
#include <span>
#include <vector>

#include "base/text.hpp"

namespace layerwatt::power_cells {
namespace {

constexpr double kMaxSeconds = 4e9;  // Sums of two such times still fit.
constexpr Nanos kDay = 86'400 * kSecond;
constexpr std::string_view kDigits = "0123456789";

/// The billionths that the digits after a decimal point stand for.
Nanos fraction(std::string_view digits) {
  std::string padded{digits};
  padded.resize(9, '0');
  return parse_number<Nanos>(padded).value_or(0);
}

/// Drops the marks that group thousands, and makes the decimal mark a point. A lone comma is taken
/// for the decimal mark.
std::string without_grouping(std::string_view number) {
  const std::size_t last = number.find_last_of(".,");
  const bool is_decimal = last != std::string_view::npos && number.find(number[last]) == last;
  std::string digits;
  for (std::size_t at = 0; at < number.size(); ++at) {
    const char c = number[at];
    const bool is_mark = std::string_view{".,' "}.find(c) != std::string_view::npos ||
                         static_cast<unsigned char>(c) > 127;
    const std::size_t next = std::min(number.find_first_not_of(kDigits, at + 1), number.size());
    if (at == last && is_decimal) {
      digits += '.';
    } else if (!is_mark || (next != at + 4 && static_cast<unsigned char>(c) <= 127)) {
      digits += c;  // A mark that no three digits follow stays, and spoils the number.
    }
  }
  return digits;
}

std::vector<std::string_view> runs_of_digits(std::string_view text) {
  std::vector<std::string_view> runs;
  for (std::size_t at = text.find_first_of(kDigits); at != std::string_view::npos;) {
    const std::size_t end = std::min(text.find_first_not_of(kDigits, at), text.size());
    runs.push_back(text.substr(at, end - at));
    at = text.find_first_of(kDigits, end);
  }
  return runs;
}

int small_number(std::string_view digits) {
  return parse_number<std::int16_t>(digits).value_or(-1);
}

bool within(int value, int low, int high) { return value >= low && value <= high; }

/// Takes a zone off the end of a time in lower case, and returns its seconds east of Greenwich.
std::optional<int> take_zone(std::string& text) {
  const std::size_t sign = text.find_last_of("+-");
  if (sign == std::string_view::npos || sign < text.find(':')) {
    const bool utc = text.ends_with('z') || text.find("utc") != std::string_view::npos ||
                     text.find("gmt") != std::string_view::npos;
    return utc ? std::optional{0} : std::nullopt;
  }
  auto parts = runs_of_digits(std::string_view{text}.substr(sign));
  if (parts.size() == 1 && parts[0].size() == 4) {
    parts = {parts[0].substr(0, 2), parts[0].substr(2)};
  }
  if (parts.empty() || parts.size() > 2 || parts[0].size() > 2) return std::nullopt;
  const int minutes =
      (60 * small_number(parts[0])) + (parts.size() > 1 ? small_number(parts[1]) : 0);
  const int east = 60 * (text[sign] == '-' ? -minutes : minutes);
  text.resize(sign);
  return east;
}

/// Reads hours, minutes and seconds into `time`. Returns the fraction of a second.
std::optional<Nanos> read_clock(std::span<const std::string_view> fields, std::string_view text,
                                std::tm& time) {
  if (fields.size() < 3 || fields.size() > 4 || fields[0].size() > 2) return std::nullopt;
  time.tm_hour = small_number(fields[0]);
  time.tm_min = small_number(fields[1]);
  time.tm_sec = small_number(fields[2]);
  const bool afternoon =
      text.find("pm") != std::string_view::npos || text.find("p.m") != std::string_view::npos;
  if (afternoon || text.find("am") != std::string_view::npos ||
      text.find("a.m") != std::string_view::npos) {
    time.tm_hour = (time.tm_hour % 12) + (afternoon ? 12 : 0);
  }
  if (!within(time.tm_hour, 0, 23) || !within(time.tm_min, 0, 59) || !within(time.tm_sec, 0, 60)) {
    return std::nullopt;
  }
  return fields.size() == 4 ? fraction(fields[3]) : 0;
}

/// Reads the date into `time`, and takes its fields off the list.
bool take_date(std::vector<std::string_view>& fields, std::string_view text, bool day_first,
               std::tm& time) {
  constexpr std::array kMonths{"jan", "feb", "mar", "apr", "may", "jun",
                               "jul", "aug", "sep", "oct", "nov", "dec"};
  if (fields.size() < 4) return false;
  const auto* const month = std::ranges::find_if(
      kMonths, [&](const char* name) { return text.find(name) != std::string_view::npos; });
  const bool year_first = fields[0].size() == 4;
  std::ptrdiff_t taken = 3;
  int year = 0;
  if (month != kMonths.end()) {
    taken = 2;
    // C's ctime() puts the year last, after the clock.
    if (text.ends_with(" " + std::string{fields.back()}) && fields.back().size() == 4) {
      std::rotate(fields.begin() + 1, fields.end() - 1, fields.end());
    }
    year = small_number(fields[year_first ? 0 : 1]);
    time.tm_mon = static_cast<int>(month - kMonths.begin());
    time.tm_mday = small_number(fields[year_first ? 1 : 0]);
  } else if (fields[0].size() == 8) {
    taken = 1;
    year = small_number(fields[0].substr(0, 4));
    time.tm_mon = small_number(fields[0].substr(4, 2)) - 1;
    time.tm_mday = small_number(fields[0].substr(6));
  } else {
    const std::size_t day = day_first ? 0 : 1;
    year = small_number(fields[year_first ? 0 : 2]);
    time.tm_mon = small_number(fields[year_first ? 1 : 1 - day]) - 1;
    time.tm_mday = small_number(fields[year_first ? 2 : day]);
  }
  fields.erase(fields.begin(), fields.begin() + taken);
  if (within(year, 0, 99)) year += 2000;
  time.tm_year = year - 1900;
  return within(year, 1970, 2090) && within(time.tm_mon, 0, 11) && within(time.tm_mday, 1, 31);
}

Nanos unix_time(std::tm time, std::optional<int> zone, Calendar calendar) {
  time.tm_isdst = -1;
  return (zone || calendar.utc ? ::timegm(&time) - zone.value_or(0) : std::mktime(&time)) * kSecond;
}

}  // namespace

std::string_view trim(std::string_view cell) {
  // The last three are a no-break space in UTF-8 and in Latin-1, and a byte-order mark.
  constexpr std::array<std::string_view, 7> kPadding{" ",        "\t",   "\"",          "'",
                                                     "\xC2\xA0", "\xA0", "\xEF\xBB\xBF"};
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view pad : kPadding) {
      if (cell.starts_with(pad)) cell.remove_prefix(pad.size());
      if (cell.ends_with(pad) && pad != "\xA0") cell.remove_suffix(pad.size());
    }
  }
  return cell;
}

std::string lower_case(std::string_view text) {
  std::string lower{text};
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::optional<Quantity> quantity(std::string_view cell) {
  if (cell.starts_with('+')) cell.remove_prefix(1);
  std::size_t end = cell.find_last_of(kDigits) + 1;
  if (end == 0) return std::nullopt;
  std::string digits = without_grouping(cell.substr(0, end));
  const auto value = parse_number<double>(digits);
  if (!value) return std::nullopt;
  if (cell.substr(end).starts_with('.')) ++end;
  return Quantity{std::move(digits), *value, lower_case(trim(cell.substr(end)))};
}

std::optional<double> watts_in(std::string_view unit) {
  if (unit.ends_with("watts")) unit.remove_suffix(1);
  if (unit == "w" || unit == "watt") return 1;
  if (unit == "mw" || unit == "milliwatt") return 1e-3;
  if (unit == "uw" || unit == "microwatt") return 1e-6;
  if (unit == "kw" || unit == "kilowatt") return 1e3;
  return std::nullopt;
}

std::optional<Nanos> nanos_in(std::string_view unit) {
  if (unit == "s" || unit == "sec" || unit == "seconds") return kSecond;
  if (unit == "ms" || unit == "milliseconds") return kMillisecond;
  if (unit == "us" || unit == "microseconds") return kMicrosecond;
  if (unit == "ns" || unit == "nanoseconds") return 1;
  return std::nullopt;
}

std::optional<double> watts(std::string_view cell, double unit) {
  const auto number = quantity(cell);
  if (!number) return std::nullopt;
  const double value =
      number->value * (number->unit.empty() ? unit : watts_in(number->unit).value_or(NAN));
  return value >= 0 && value <= 1e6 ? std::optional{value} : std::nullopt;
}

std::optional<Nanos> seconds(std::string_view cell, std::optional<Nanos> unit) {
  const auto number = quantity(cell);
  if (!number) return std::nullopt;
  const auto& [digits, value, suffix] = *number;
  if (!suffix.empty() && !nanos_in(suffix)) return std::nullopt;
  if (!suffix.empty()) unit = nanos_in(suffix);
  Nanos scale = unit.value_or(kSecond);
  while (!unit && scale > 1 && value * to_seconds(scale) >= kMaxSeconds) scale /= 1000;
  if (!(std::abs(value) * to_seconds(scale) < kMaxSeconds)) return std::nullopt;
  if (value < 1 || digits.find_first_of("eE") != std::string_view::npos) {
    return std::llround(value * static_cast<double>(scale));
  }
  const std::size_t point = std::min(digits.find('.'), digits.size());
  const Nanos part = point < digits.size() ? fraction(digits.substr(point + 1)) : 0;
  return (parse_number<Nanos>(digits.substr(0, point)).value_or(0) * scale) +
         (part * scale / kSecond);
}

std::optional<Nanos> timestamp(std::string_view cell, Calendar calendar) {
  std::string text = lower_case(cell);
  const auto zone = take_zone(text);
  auto fields = runs_of_digits(text);
  std::tm time{};
  if (!take_date(fields, text, calendar.day_first, time)) return std::nullopt;
  const auto part = read_clock(fields, text, time);
  return part ? std::optional{unix_time(time, zone, calendar) + *part} : std::nullopt;
}

std::optional<Nanos> time_of_day(std::string_view cell, Calendar calendar, Nanos near) {
  std::string text = lower_case(cell);
  const auto zone = take_zone(text);
  const std::time_t whole = near / kSecond;
  std::tm time{};
  if (std::ranges::count(text, ':') < 2 || ::gmtime_r(&whole, &time) == nullptr) {
    return std::nullopt;
  }
  const auto part = read_clock(runs_of_digits(text), text, time);
  if (!part) return std::nullopt;
  const Nanos that_day = unix_time(time, zone, calendar) + *part;
  return that_day - (std::llround(to_seconds(that_day - near) / to_seconds(kDay)) * kDay);
}

std::optional<Nanos> serial_date(std::string_view cell, Calendar calendar) {
  constexpr double kDaysBefore1970 = 25'569;
  const auto number = quantity(cell);
  const double days = number ? number->value - kDaysBefore1970 : -1;
  if (!std::isfinite(days) || days < 0 || days * to_seconds(kDay) >= kMaxSeconds) {
    return std::nullopt;
  }
  const Nanos milliseconds = std::llround(days * to_seconds(kDay) * 1000);
  const std::time_t whole = milliseconds / 1000;
  std::tm time{};
  if (::gmtime_r(&whole, &time) == nullptr) return std::nullopt;
  return unix_time(time, std::nullopt, calendar) + (milliseconds % 1000 * kMillisecond);
}

}  // namespace layerwatt::power_cells
