// The data inside an HTML report.
#pragma once

#include <string>

#include "report/html/excerpt.hpp"
#include "schema/profile.hpp"

namespace layerwatt {

/// The JSON that the page's scripts draw, with at most `most_layers` layers and other lists in
/// proportion. It is private to them.
std::string page_data(const Profile& profile, const Excerpt& excerpt, std::size_t most_layers);

}  // namespace layerwatt
