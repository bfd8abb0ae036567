// The tables of layers in a terminal report.
#pragma once

#include <string>

#include "report/report.hpp"

namespace layerwatt {

/// The layer tree's cost, then its work and its memory, as far as they are known.
std::string layer_tables(const Profile& profile, const TableOptions& options);

}  // namespace layerwatt
