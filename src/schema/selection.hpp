// Picks rows of a profile by name or type, and sums them.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "schema/profile.hpp"

namespace layerwatt {

enum class Grouping : std::uint8_t { layer, role, type };
inline constexpr std::array<std::string_view, 3> kGroupingNames{"layer", "role", "type"};

constexpr std::string_view name_of(Grouping grouping) {
  return kGroupingNames[static_cast<std::size_t>(grouping)];
}

/// Throws Error, with the choices, for an unknown name.
Grouping parse_grouping(std::string_view name);

std::span<const Layer> rows_of(const Profile& profile, Grouping grouping);

struct Selection {
  std::vector<const Layer*> rows;  ///< Costliest first.
  /// A row inside another that was picked counts once. The interval's ends are sums of the rows'.
  Cost sum;
};

/// The rows whose name or type holds `filter`, in any case. In it, `*` stands for any text.
Selection select_rows(std::span<const Layer> rows, std::string_view filter);

/// What rows are ranked by: their joules, or their seconds where those are unknown.
inline double weight_of(const Layer& layer) {
  return layer.scale * (layer.total.energy ? layer.total.energy->joules : layer.total.seconds);
}

}  // namespace layerwatt
