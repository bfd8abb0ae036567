// Looks up and writes the fields of a protobuf message that is in memory.
#pragma once

#include <string>
#include <string_view>

#include "import/protobuf.hpp"

namespace layerwatt::graph {

/// The last field with this number, or an empty one.
inline import::Field field_in(std::string_view message, std::uint64_t number) {
  import::Field found;
  import::each_field(message, [&](const import::Field& field) {
    if (field.number == number) found = field;
  });
  return found;
}

inline void put_varint(std::string& message, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7U) message += static_cast<char>(value | 0x80U);
  message += static_cast<char>(value);
}

inline void put(std::string& message, std::uint64_t number, std::uint64_t value) {
  put_varint(message, number << 3U);
  put_varint(message, value);
}

inline void put(std::string& message, std::uint64_t number, std::string_view bytes) {
  put_varint(message, (number << 3U) | 2U);
  put_varint(message, bytes.size());
  message += bytes;
}

/// Copies a field that holds an integer or bytes.
inline void put(std::string& message, const import::Field& field) {
  if (field.delimited) {
    put(message, field.number, field.bytes);
  } else {
    put(message, field.number, field.value);
  }
}

}  // namespace layerwatt::graph
