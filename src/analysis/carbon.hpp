#pragma once

#include <optional>

#include "model/grid.hpp"
#include "model/profile.hpp"

namespace layerwatt {

/// With nothing given, the world's average intensity and no facility overhead.
Carbon price_carbon(const std::optional<Energy>& energy, const Grid& grid);

}  // namespace layerwatt
