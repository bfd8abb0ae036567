cmake_minimum_required(VERSION 3.20)
project(train LANGUAGES CXX)

set(TORCH_FOLDER "" CACHE PATH "A torch from pip, to be used on the CPU with no CUDA toolkit")

find_package(layerwatt 0.1 REQUIRED)
add_executable(train train.cpp)
target_compile_features(train PRIVATE cxx_std_20)
target_link_libraries(train PRIVATE layerwatt::layerwatt)

if(TORCH_FOLDER)
  # The TorchConfig.cmake of a CUDA build insists on a CUDA toolkit, which its CPU half does not need.
  target_include_directories(train SYSTEM PRIVATE "${TORCH_FOLDER}/include"
                                                  "${TORCH_FOLDER}/include/torch/csrc/api/include")
  target_link_libraries(train PRIVATE "${TORCH_FOLDER}/lib/libtorch_cpu.so"
                                      "${TORCH_FOLDER}/lib/libc10.so")
  target_link_options(train PRIVATE LINKER:--allow-shlib-undefined)
else()
  find_package(Torch REQUIRED)
  target_link_libraries(train PRIVATE ${TORCH_LIBRARIES})
endif()
