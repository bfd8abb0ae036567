// The script that `layerwatt run` puts on the path of Python processes.
#pragma once

#include <string_view>

namespace layerwatt::ranks {

/// The text of sitecustomize.py, by which Python processes join a launch.
extern const std::string_view kSitecustomize;

}  // namespace layerwatt::ranks
