# Of Eigen, fmt and nlohmann-json only the headers are used. They come from PyPI (pip installs them as build
# requirements) or from the system, whichever is found first.
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
if(LAYERWATT_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3 QUIET COMPONENTS Interpreter)
endif()

set(python_path "")
if(Python_EXECUTABLE)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*filter(None, sys.path), sep=';')"
                  OUTPUT_VARIABLE python_path OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()

function(layerwatt_header_library name header pypi debian)
  find_path(directory "${header}" HINTS ${python_path} NO_CACHE
            PATH_SUFFIXES cmeel.prefix/include cmeel.prefix/include/eigen3 nlohmann_json/include eigen3)
  if(NOT directory)
    message(FATAL_ERROR "Cannot find ${header}. Run `pip install ${pypi}` or `apt-get install ${debian}`.")
  endif()
  add_library(layerwatt_${name} INTERFACE)
  target_include_directories(layerwatt_${name} SYSTEM INTERFACE "${directory}")
endfunction()

layerwatt_header_library(eigen Eigen/Core cmeel-eigen libeigen3-dev)
layerwatt_header_library(fmt fmt/format.h cmeel-fmt libfmt-dev)
layerwatt_header_library(json nlohmann/json.hpp nlohmann-json nlohmann-json3-dev)

