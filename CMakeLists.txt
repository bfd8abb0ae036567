cmake_minimum_required(VERSION 3.25)
project(layerwatt VERSION 0.1.0 LANGUAGES CXX)

option(LAYERWATT_PYTHON "Build the Python extension" OFF)
option(LAYERWATT_TESTS "Build the C++ tests" OFF)
option(LAYERWATT_BENCHMARKS "Build the C++ benchmarks, which need Google Benchmark" OFF)
set(LAYERWATT_SANITIZE "" CACHE STRING "Sanitizers to build with, as -fsanitize takes them")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# libtorch exports its own copy of fmt; ours must not meet it.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(LAYERWATT_SANITIZE)
  add_compile_options(-fsanitize=${LAYERWATT_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${LAYERWATT_SANITIZE})
endif()

include(cmake/Dependencies.cmake)
add_subdirectory(src)
if(LAYERWATT_PYTHON)
  add_subdirectory(python)
endif()
if(LAYERWATT_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
if(NOT SKBUILD)  # A wheel is for Python, and gets neither the library nor its headers.
  include(cmake/Package.cmake)
endif()
