#include "import/json_scanner.hpp"

#include <charconv>
#include <cmath>

#include "base/text.hpp"
#include "import/limits.hpp"

namespace layerwatt::import {
namespace {

/// The code unit of the "\uXXXX" at the start of `text`.
std::optional<unsigned> code_unit(std::string_view text) {
  unsigned unit = 0;
  if (text.size() < 6 || !text.starts_with("\\u")) return std::nullopt;
  const char* const end = text.data() + 6;
  if (std::from_chars(text.data() + 2, end, unit, 16).ptr != end) return std::nullopt;
  return unit;
}

void append_utf8(unsigned point, std::string& out) {
  constexpr std::array<unsigned, 4> kLeads{0x00, 0xc0, 0xe0, 0xf0};
  unsigned more = 0;
  for (const unsigned first : {0x80U, 0x800U, 0x10000U}) more += point >= first ? 1 : 0;
  out += static_cast<char>(kLeads[more] | (point >> (6 * more)));
  while (more-- > 0) out += static_cast<char>(0x80U | ((point >> (6 * more)) & 0x3fU));
}

}  // namespace

void JsonScanner::skip_nested() {
  std::size_t depth = 0;
  do {
    at_ = find<'[', ']', '{', '}', '"', 'N'>(at_);
    if (*at_ == '"') {
      string();
      // Fail at a stray quote, which would otherwise swap strings and structure for the rest of the
      // file.
      failed_ = failed_ || !is(*at_, kSpace | kStructure);
    } else if (*at_ == '\0') {
      failed_ = true;
    } else {
      const char found = *at_++;
      saw_invalid_json_ = saw_invalid_json_ || found == 'N';
      if (found == '[' || found == '{') ++depth;
      if (found == ']' || found == '}') --depth;
      failed_ = too_deep_ = depth > kDeepestJson;
    }
  } while (depth > 0 && !failed_);
}

bool unescape(std::string_view text, std::string& plain) {
  constexpr std::string_view kLetters = "\"\\/bfnrt";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t";
  plain.clear();
  bool valid = true;
  while (!text.empty()) {
    const bool escape = text[0] == '\\' && text.size() > 1;
    if (const std::size_t letter = escape ? kLetters.find(text[1]) : std::string_view::npos;
        letter != std::string_view::npos) {
      plain += kMeanings[letter];
      text.remove_prefix(2);
    } else if (auto point = code_unit(text)) {
      text.remove_prefix(6);
      if (const unsigned low = code_unit(text).value_or(0);
          *point >> 10U == 0x36 && low >> 10U == 0x37) {
        point = 0x10000 + ((*point & 0x3ffU) << 10U) + (low & 0x3ffU);
        text.remove_prefix(6);
      }
      append_utf8(*point, plain);
    } else {
      valid = valid && text[0] != '\\' && static_cast<unsigned char>(text[0]) >= ' ';
      plain += text[0];
      text.remove_prefix(1);
    }
  }
  return valid;
}

std::optional<Nanos> parse_microseconds(std::string_view text) {
  const auto digit = [&](std::size_t i) {
    return i < text.size() ? static_cast<unsigned>(text[i] - '0') : 10U;
  };
  std::uint64_t nanos = 0;
  std::size_t at = 0;
  for (; at < 16 && digit(at) < 10; ++at) nanos = (10 * nanos) + digit(at);
  nanos *= 1000;
  if (at > 0 && at < text.size() && text[at] == '.') {
    for (const unsigned weight : {100U, 10U, 1U}) {
      if (digit(at + 1) < 10) nanos += std::uint64_t{weight} * digit(++at);
    }
    ++at;
    if (digit(at) >= 5 && digit(at) < 10) ++nanos;
    while (digit(at) < 10) ++at;
  }
  if (at > 0 && at == text.size()) {
    return nanos <= kLatestTime ? std::optional{static_cast<Nanos>(nanos)} : std::nullopt;
  }
  const double rounded = std::round(parse_number<double>(text).value_or(-1) * 1e3);  // As in 1e3.
  const bool fits = rounded >= 0 && rounded <= static_cast<double>(kLatestTime);
  return fits ? std::optional{static_cast<Nanos>(rounded)} : std::nullopt;
}

}  // namespace layerwatt::import
