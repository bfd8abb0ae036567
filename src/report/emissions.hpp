// Writes CodeCarbon's emissions.csv.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "schema/profile.hpp"

namespace layerwatt {

/// Appends a row in the columns of CodeCarbon's emissions.csv; `details` gives the cells that a
/// profile does not, by column. A file that exists keeps its own columns. If it is no emissions
/// file it is left alone, and the row goes to NAME-1.csv, NAME-2.csv or so on. Returns the file.
std::filesystem::path append_emissions(const std::filesystem::path& path, const Profile& profile,
                                       std::map<std::string, std::string> details);

}  // namespace layerwatt
