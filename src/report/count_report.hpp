// The counts of one call as text. docs/counting.md describes each form.
#pragma once

#include <optional>
#include <string>

#include "schema/counts.hpp"

namespace layerwatt {

/// By default, as deep as fits a screen or so.
std::string to_table(const Counts& counts, std::optional<std::size_t> depth, bool ascii);
std::string to_json(const Counts& counts);

}  // namespace layerwatt
