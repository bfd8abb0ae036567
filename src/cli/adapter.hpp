// Builds the torch adapter before `layerwatt run` starts recording. The Python package would
// otherwise compile it at first use, which takes seconds that would be measured as part of the
// user's command.
#pragma once

#include <string>

namespace layerwatt::cli {

/// Has the adapter built now, if the program is Python or a Python script and none is cached. The
/// job itself reports any failure.
void build_adapter(const std::string& program);

}  // namespace layerwatt::cli
