// Reads JSON in place, without building anything, and forgives what trace writers get wrong.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/time.hpp"

namespace layerwatt::import {

/// Scans a window of `Input`, whose trailing zeros stop every loop. After a failure it stays at the
/// failing position, so `at_end` tells truncated text from invalid text.
class JsonScanner {
 public:
  explicit JsonScanner(std::string_view window)
      : begin_{window.data()}, at_{begin_}, end_{begin_ + window.size()} {}

  [[nodiscard]] bool failed() const { return failed_; }
  [[nodiscard]] bool too_deep() const { return too_deep_; }
  [[nodiscard]] bool at_end() const { return at_ >= end_; }
  [[nodiscard]] std::size_t used() const { return static_cast<std::size_t>(at_ - begin_); }
  [[nodiscard]] const char* position() const { return at_; }
  /// Whether it accepted a value that is not valid JSON, such as a bare N/A.
  [[nodiscard]] bool saw_invalid_json() const { return saw_invalid_json_; }

  char peek() {
    if (*at_ == ' ') ++at_;
    if (is(*at_, kSpace)) skip_space();
    return *at_;
  }
  bool take(char wanted) {
    if (*at_ != wanted && peek() != wanted) return false;
    ++at_;
    return true;
  }
  void expect(char wanted) { failed_ = failed_ || !take(wanted); }

  /// Calls `visit(key)`, which must read or skip the value, for each member of an object.
  template <typename Visit>
  void members(const Visit& visit) {
    if (peek() != '{') {
      skip();
      return;
    }
    ++at_;
    if (take('}')) return;
    do {
      const std::string_view name = key();
      if (!failed_) visit(name);
    } while (!failed_ && take(','));
    expect('}');
  }
  template <typename Visit>
  void elements(const Visit& visit) {
    if (peek() != '[') {
      skip();
      return;
    }
    ++at_;
    if (take(']')) return;
    do {
      visit();
    } while (!failed_ && take(','));
    expect(']');
  }
  std::string_view key() {
    failed_ = failed_ || peek() != '"';
    const std::string_view name = failed_ ? std::string_view{} : string();
    expect(':');
    return name;
  }

  /// A string without its quotes and with its escapes, or any other value as it is written.
  std::string_view value() {
    const char first = peek();
    if (first == '"') return string();
    const char* const start = at_;
    if (first == '[' || first == '{') {
      skip_nested();
      return {start, at_};
    }
    while (!is(*at_, kSpace | kStructure)) ++at_;
    const std::string_view word{start, at_};
    failed_ = failed_ || word.empty();
    if (first > '9' && word != "true" && word != "false" && word != "null") {
      saw_invalid_json_ = true;
    }
    return word;
  }
  void skip() { value(); }

 private:
  static constexpr unsigned kSpace = 1;
  static constexpr unsigned kStructure = 2;
  static constexpr std::array<std::uint8_t, 256> kClasses = [] {
    std::array<std::uint8_t, 256> classes{};
    for (const unsigned char c : {' ', '\t', '\n', '\r'}) classes[c] = kSpace;
    for (const unsigned char c : {',', ':', '[', ']', '{', '}', '"', '\0'}) classes[c] = kStructure;
    return classes;
  }();

  static bool is(char c, unsigned kinds) {
    return (kClasses[static_cast<unsigned char>(c)] & kinds) != 0;
  }

#ifdef __SSE2__
  /// A bit for each of the 16 bytes at `from` that is one of `Wanted`.
  template <char... Wanted>
  static unsigned matches(const char* from) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
    return static_cast<unsigned>(
        _mm_movemask_epi8((_mm_cmpeq_epi8(bytes, _mm_set1_epi8(Wanted)) | ...)));
  }
#else
  template <char... Wanted>
  static unsigned matches(const char* from) {
    unsigned found = 0;
    for (unsigned i = 0; i < 16; ++i) found |= unsigned{((from[i] == Wanted) || ...)} << i;
    return found;
  }
#endif

  template <char... Wanted>
  static const char* find(const char* from) {
    for (;; from += 16) {
      if (const unsigned found = matches<Wanted..., '\0'>(from); found != 0) {
        return from + std::countr_zero(found);
      }
    }
  }

  void skip_space() {
    do {
      at_ += std::countr_one(matches<' ', '\n', '\t', '\r'>(at_));
    } while (is(*at_, kSpace));
  }

  std::string_view string() {
    const char* const start = at_ + 1;
    const char* stop = find<'"', '\\'>(start);
    for (; *stop != '"'; stop = find<'"', '\\'>(stop + (*stop == '\\' ? 2 : 1))) {
      if (stop + 1 < end_) continue;
      at_ = end_;
      failed_ = true;
      return {};
    }
    at_ = stop + 1;
    return {start, stop};
  }

  void skip_nested();

  const char* begin_;
  const char* at_;
  const char* end_;
  bool failed_ = false;
  bool too_deep_ = false;
  bool saw_invalid_json_ = false;
};

/// Resolves escapes. False if there was a bad one, which is kept as it stands, or a raw control.
bool unescape(std::string_view text, std::string& plain);

/// Decimal microseconds as exact nanoseconds. Empty for what is no time from 0 to the limit.
std::optional<Nanos> parse_microseconds(std::string_view text);

}  // namespace layerwatt::import
