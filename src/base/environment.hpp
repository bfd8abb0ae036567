// Reads environment variables.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace layerwatt {

inline std::optional<std::string> environment_value(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

}  // namespace layerwatt
