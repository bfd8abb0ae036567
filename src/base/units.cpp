#include "base/units.hpp"

#include <fmt/format.h>

#include <array>
#include <string_view>

namespace layerwatt {
namespace {

struct Scale {
  double size;
  std::string_view prefix;
};

Scale scale_for(double value, bool ascii) {
  const std::array<Scale, 10> scales{{{1e18, "E"},
                                      {1e15, "P"},
                                      {1e12, "T"},
                                      {1e9, "G"},
                                      {1e6, "M"},
                                      {1e3, "k"},
                                      {1, ""},
                                      {1e-3, "m"},
                                      {1e-6, ascii ? "u" : "µ"},
                                      {1e-9, "n"}}};
  for (const Scale& scale : scales) {
    if (value >= 0.9995 * scale.size) return scale;
  }
  return value > 0 ? scales.back() : Scale{1, ""};
}

std::string digits(double value) {
  if (value == 0) return "0";
  const int decimals = (value < 99.95 ? 1 : 0) + (value < 9.995 ? 1 : 0);
  return fmt::format("{:.{}f}", value, decimals);
}

std::string with_unit(double value, std::string_view unit, bool ascii) {
  const Scale scale = scale_for(value, ascii);
  return fmt::format("{} {}{}", digits(value / scale.size), scale.prefix, unit);
}

}  // namespace

std::string format_seconds(double seconds, bool ascii) {
  if (seconds >= 7200) return digits(seconds / 3600) + " h";
  if (seconds >= 600) return digits(seconds / 60) + " min";
  return with_unit(seconds, "s", ascii);
}

std::string format_joules(double joules, bool ascii) { return with_unit(joules, "J", ascii); }
std::string format_grams(double grams, bool ascii) {
  return grams >= 1e6 ? digits(grams / 1e6) + " t" : with_unit(grams, "g", ascii);
}
std::string format_watts(double watts, bool ascii) { return with_unit(watts, "W", ascii); }
std::string format_bytes(double bytes) {
  return bytes < 1000 ? fmt::format("{:.0f} B", bytes) : with_unit(bytes, "B", true);
}
std::string format_count(double count) {
  return count < 1000 ? fmt::format("{:.0f}", count) : with_unit(count, "", true);
}
std::string format_plain(double value) {
  return value < 1 ? fmt::format("{:.3g}", value) : digits(value);
}

std::string format_joule_range(double low, double high, bool ascii) {
  return digits(low / scale_for(high, ascii).size) + (ascii ? "-" : "–") +
         format_joules(high, ascii);
}

std::string format_percent(double fraction) { return fmt::format("{:.1f}%", 100 * fraction); }

}  // namespace layerwatt
