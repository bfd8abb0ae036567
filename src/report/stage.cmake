# Builds the page's files into the library as string literals.
function(layerwatt_read_assets variable)
  set(whole "")
  foreach(name ${ARGN})
    set(file "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/html/assets/${name}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
    file(READ "${file}" text)
    string(APPEND whole "${text}")
  endforeach()
  set(${variable} "${whole}" PARENT_SCOPE)
endfunction()

layerwatt_read_assets(page page.html)
layerwatt_read_assets(style page.css)
layerwatt_read_assets(script common.js summary.js flame.js table.js layers.js spans.js timeline.js
                      memory.js roofline.js loss.js page.js)
file(CONFIGURE OUTPUT assets.cpp CONTENT [[
#include "report/html/assets.hpp"

const std::string_view layerwatt::assets::kPage = R"asset(@page@)asset";
const std::string_view layerwatt::assets::kStyle = R"asset(@style@)asset";
const std::string_view layerwatt::assets::kScript = R"asset(@script@)asset";
]] @ONLY)
target_sources(layerwatt_report PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/assets.cpp")
