// Counters that root opened, and passed to one job as open descriptors.
#pragma once

#include <string>
#include <string_view>

#include "sensors/counter.hpp"

namespace layerwatt {

/// Keeps the counters' files open for good, across exec too, and names them in the environment.
void hand_down(const Sensors& sensors);

/// The file that was handed down for this origin: inherited, or else copied from the process that
/// opened it. Leaves errno as it was.
File take_handed_down(const std::string& origin);

/// What to do about a counter that only root may open.
std::string_view permission_remedy();

}  // namespace layerwatt
