#pragma once

#include <optional>

#include "analysis/activity.hpp"
#include "analysis/domains.hpp"
#include "analysis/equations.hpp"

namespace layerwatt {

/// No blur for a counter. For a power sensor, its stated window or else its period.
Response assumed_response(const Feed& feed);

/// The sensor's delay and averaging window, searched on a stretch of the run. They stay as assumed
/// unless the evidence is strong. Nothing if the run has too few updates to tell.
std::optional<Response> fit_response(const Run& run, const RunActivity& activity, const Feed& feed);

}  // namespace layerwatt
