#include "base/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <utility>

namespace layerwatt {
namespace {

struct Character {
  std::uint32_t code;
  std::size_t bytes;
  bool valid;
};

Character first_character(std::string_view text) {
  const std::uint32_t lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1, true};
  const Character invalid{lead, 1, false};
  const std::size_t bytes = 2U + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (lead < 0xC2 || lead > 0xF4 || text.size() < bytes) return invalid;
  std::uint32_t code = lead & (0x7FU >> bytes);
  for (std::size_t i = 1; i < bytes; ++i) {
    const std::uint32_t byte = static_cast<unsigned char>(text[i]);
    if ((byte & 0xC0U) != 0x80) return invalid;
    code = (code << 6U) | (byte & 0x3FU);
  }
  constexpr std::array<std::uint32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
  if (code < kLeast[bytes] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return invalid;
  return {code, bytes, true};
}

bool among(std::uint32_t code,
           std::initializer_list<std::pair<std::uint32_t, std::uint32_t>> ranges) {
  return std::ranges::any_of(
      ranges, [&](const auto& range) { return code >= range.first && code <= range.second; });
}

bool steers_the_terminal(std::uint32_t code) {
  return among(code,
               {{0, 0x1F}, {0x7F, 0x9F}, {0x200E, 0x200F}, {0x2028, 0x202E}, {0x2066, 0x2069}});
}

}  // namespace

std::string printable(std::string_view text, bool ascii) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, bytes, valid] = first_character(text);
    if (valid && !steers_the_terminal(code) && (!ascii || bytes == 1)) {
      shown += text.substr(0, bytes);
    } else if (code == '\n') {
      shown += "\\n";
    } else if (bytes == 1) {
      shown += fmt::format("\\x{:02x}", code);
    } else {
      shown += code > 0xFFFF ? fmt::format("\\U{:08x}", code) : fmt::format("\\u{:04x}", code);
    }
    text.remove_prefix(bytes);
  }
  return shown;
}

std::string valid_utf8(std::string_view text) {
  std::string mended;
  mended.reserve(text.size());
  while (!text.empty()) {
    const Character character = first_character(text);
    mended += character.valid ? text.substr(0, character.bytes) : "\xef\xbf\xbd";
    text.remove_prefix(character.bytes);
  }
  return mended;
}

std::size_t display_width(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) {
    const Character character = first_character(text);
    const bool combining =
        among(character.code, {{0x300, 0x36F}, {0x200B, 0x200D}, {0xFE00, 0xFE0F}});
    const bool wide = among(character.code, {{0x1100, 0x115F},
                                             {0x2E80, 0xA4CF},
                                             {0xAC00, 0xD7A3},
                                             {0xF900, 0xFAFF},
                                             {0xFF00, 0xFF60},
                                             {0x1F300, 0x1FAFF},
                                             {0x20000, 0x3FFFD}});
    if (!combining) width += wide ? 2 : 1;
    text.remove_prefix(character.bytes);
  }
  return width;
}

}  // namespace layerwatt
