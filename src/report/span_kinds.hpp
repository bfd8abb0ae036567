// The names of the kinds of span, as viewers show them.
#pragma once

#include <array>
#include <string_view>

#include "schema/spans.hpp"

namespace layerwatt {

constexpr std::string_view name_of(SpanKind kind) {
  constexpr std::array<std::string_view, 11> kNames{"step",   "forward", "backward",  "recompute",
                                                    "input",  "outside", "operator",  "launch",
                                                    "kernel", "copy",    "collective"};
  return kNames.at(static_cast<std::size_t>(kind));
}

}  // namespace layerwatt
