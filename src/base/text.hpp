// Untrusted text: showing it safely, and parsing numbers from it.
#pragma once

#include <charconv>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace layerwatt {

/// Text that is safe to show: control characters, direction overrides and invalid UTF-8 become
/// escapes, and with `ascii` so does everything else outside ASCII.
std::string printable(std::string_view text, bool ascii = false);

/// Text with U+FFFD for each byte that is not part of a UTF-8 character.
std::string valid_utf8(std::string_view text);

/// The terminal columns that printable text takes.
std::size_t display_width(std::string_view text);

/// The number that is the whole of `text`, whatever the locale.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return number;
}

}  // namespace layerwatt
