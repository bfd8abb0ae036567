// Opens the counters that need root, and then gives root up.
#pragma once

namespace layerwatt::cli {

/// Under sudo, opens the counters that need root, permanently becomes the calling user, and passes
/// the counters to this process's descendants. Otherwise returns false. Call it before anything
/// that writes a file, loads a library or starts a thread. Throws Error if privilege may remain.
bool leave_sudo();

}  // namespace layerwatt::cli
