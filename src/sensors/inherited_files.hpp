// Passes counter files that only root can open to the job, as inherited file descriptors.
#pragma once

#include <string>
#include <string_view>

#include "sensors/counter.hpp"

namespace layerwatt {

/// Keeps the counters' files open across exec, and lists them in the environment for descendants.
void pass_to_descendants(const Sensors& sensors);

/// The passed-on file for this origin. If the descriptor was closed on the way, it is copied from
/// the process that opened it. Leaves errno unchanged.
File take_inherited_file(const std::string& origin);

/// What to do about a counter that only root may open.
std::string_view permission_remedy();

}  // namespace layerwatt
