// Turns joules into kilowatt-hours, carbon and money.
#pragma once

#include <optional>

#include "schema/grid.hpp"
#include "schema/profile.hpp"

namespace layerwatt {

/// With nothing given, the world's average intensity and no facility overhead.
Carbon carbon_of(const std::optional<Energy>& energy, const Grid& grid);

}  // namespace layerwatt
