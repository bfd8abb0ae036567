// Estimates a sensor's delay and averaging window from the run itself.
#pragma once

#include <optional>

#include "energy/equations.hpp"
#include "energy/sensor_choice.hpp"
#include "timeline/activity.hpp"

namespace layerwatt {

/// The default: no delay or averaging for an energy counter. A power sensor averages over its
/// stated window, or else its period.
SensorResponse assumed_response(const SensorSummary& sensor);

/// The sensor's delay and averaging window, searched on a stretch of the run. They stay as assumed
/// unless the evidence is strong. Nothing if the run has too few updates to tell.
std::optional<SensorResponse> fit_response(const Run& run, const TimeStatsByKey& uses,
                                           const SensorSummary& sensor);

}  // namespace layerwatt
