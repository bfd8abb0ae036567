// Figures with their units, for people to read.
#pragma once

#include <string>

namespace layerwatt {

// Three significant digits, in the unit that suits the size.
std::string format_seconds(double seconds, bool ascii);
std::string format_joules(double joules, bool ascii);
std::string format_watts(double watts, bool ascii);
std::string format_grams(double grams, bool ascii);
std::string format_bytes(double bytes);
std::string format_count(double count);
std::string format_plain(double value);
/// Both ends in the unit of the upper one.
std::string format_joule_range(double low, double high, bool ascii);
std::string format_percent(double fraction);

}  // namespace layerwatt
