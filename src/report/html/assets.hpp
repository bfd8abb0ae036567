// The files in assets/, which stage.cmake builds in.
#pragma once

#include <string_view>

namespace layerwatt::assets {

extern const std::string_view kPage;
extern const std::string_view kStyle;
extern const std::string_view kScript;

}  // namespace layerwatt::assets
