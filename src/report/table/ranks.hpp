// The table of ranks in a terminal report.
#pragma once

#include <string>

#include "report/table/text_style.hpp"

namespace layerwatt {

/// The ranks' shares, and the straggler. Empty for one process.
std::string rank_table(const Profile& profile, const TextStyle& style);

}  // namespace layerwatt
