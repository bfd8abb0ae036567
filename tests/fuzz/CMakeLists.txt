cmake_minimum_required(VERSION 3.25)
project(layerwatt_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_BUILD_TYPE None)
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -fsanitize=fuzzer-no-link -Og -g1 -D_GLIBCXX_ASSERTIONS)
add_subdirectory(../.. layerwatt EXCLUDE_FROM_ALL)

add_executable(layerwatt_fuzz fuzz.cpp)
target_link_libraries(layerwatt_fuzz PRIVATE layerwatt_results layerwatt_report)
target_link_options(layerwatt_fuzz PRIVATE ${sanitizers} -fsanitize=fuzzer)
