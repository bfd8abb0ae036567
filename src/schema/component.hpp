// The kinds of hardware that a sensor can cover.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace layerwatt {

/// What a sensor covers. `board` includes the processor and everything else on the board.
enum class Component : std::uint8_t { processor, memory, gpu, board };
inline constexpr std::array<std::string_view, 4> kComponentNames{"processor", "memory", "gpu",
                                                                 "board"};

constexpr std::string_view name_of(Component component) {
  return kComponentNames[static_cast<std::size_t>(component)];
}

}  // namespace layerwatt
