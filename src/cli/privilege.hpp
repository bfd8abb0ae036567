// Opens the counters that need root, and then gives root up.
#pragma once

namespace layerwatt::cli {

/// Under sudo, opens the counters that only root may, becomes the calling user for good, and hands
/// them down to this process's descendants. Otherwise gives false. Call it before anything that
/// writes a file, loads a library or starts a thread. Throws Error if privilege may remain.
bool leave_sudo();

}  // namespace layerwatt::cli
