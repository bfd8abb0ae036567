// Just enough of protobuf's wire format to read an XSpace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "import/input.hpp"
#include "import/limits.hpp"

namespace layerwatt::import {

struct Field {
  std::uint64_t number = 0;
  std::uint64_t value = 0;  ///< An integer, or the length of the bytes that follow.
  bool delimited = false;
  std::string_view bytes;
};

inline bool take_varint(std::string_view& bytes, std::uint64_t& value) {
  value = 0;
  for (std::size_t i = 0; i < bytes.size() && i < 10; ++i) {
    const auto byte = static_cast<unsigned char>(bytes[i]);
    value |= std::uint64_t{byte & 0x7fU} << (7 * i);
    if (byte >= 0x80) continue;
    bytes.remove_prefix(i + 1);
    return true;
  }
  return false;
}

/// Takes a field's tag, and its value or length. Fixed-width values are passed over.
inline std::optional<Field> take_head(std::string_view& bytes) {
  std::uint64_t tag = 0;
  if (!take_varint(bytes, tag) || tag < 8) return std::nullopt;
  const std::uint64_t type = tag & 7U;
  Field field{.number = tag >> 3U, .delimited = type == 2};
  if (type == 0 || type == 2) {
    return take_varint(bytes, field.value) ? std::optional{field} : std::nullopt;
  }
  const std::size_t width = type == 1 ? 8 : 4;
  if ((type != 1 && type != 5) || bytes.size() < width) return std::nullopt;
  bytes.remove_prefix(width);
  return field;
}

/// Visits the fields of a message that is in memory. False if it is malformed.
template <typename Visit>
bool each_field(std::string_view message, const Visit& visit) {
  while (!message.empty()) {
    auto field = take_head(message);
    if (!field || (field->delimited && field->value > message.size())) return false;
    if (field->delimited) field->bytes = message.substr(0, field->value);
    message.remove_prefix(field->bytes.size());
    visit(*field);
  }
  return true;
}

/// Visits the fields of the next `length` bytes, and passes over what `visit` leaves unread. False
/// if they are malformed or cut short.
template <typename Visit>
bool stream_fields(Input& input, std::uint64_t length, const Visit& visit) {
  const std::uint64_t end = input.offset() + std::min(length, kLargestTrace);
  while (input.offset() < end) {
    const std::string_view window = input.at_least(20).substr(0, end - input.offset());
    if (window.empty()) return length > kLargestTrace;  // A file's own message has no length.
    std::string_view rest = window;
    const auto field = take_head(rest);
    if (!field) return false;
    input.consume(window.size() - rest.size());
    if (field->delimited && field->value > end - input.offset()) return false;
    const std::uint64_t next = input.offset() + (field->delimited ? field->value : 0);
    visit(*field);
    if (!input.skip(next - input.offset())) return false;
  }
  return true;
}

/// The bytes of the field that `stream_fields` is visiting. Empty if too long or cut short.
inline std::optional<std::string_view> load(Input& input, const Field& field) {
  if (!field.delimited || field.value > kLargestRecord) return std::nullopt;
  const std::string_view bytes = input.at_least(field.value);
  return bytes.size() < field.value ? std::nullopt : std::optional{bytes.substr(0, field.value)};
}

}  // namespace layerwatt::import
