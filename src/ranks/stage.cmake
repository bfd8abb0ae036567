# Builds the sitecustomize that `layerwatt run` gives to Python into the library, as a string.
set(file "${CMAKE_CURRENT_LIST_DIR}/sitecustomize.py")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
file(READ "${file}" script)
file(CONFIGURE OUTPUT sitecustomize.cpp CONTENT [[
#include "ranks/sitecustomize.hpp"

const std::string_view layerwatt::ranks::kSitecustomize = R"asset(@script@)asset";
]] @ONLY)
target_sources(layerwatt_ranks PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/sitecustomize.cpp")
