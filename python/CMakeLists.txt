execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN layerwatt ${sources})
target_include_directories(_core PRIVATE .)
target_link_libraries(_core PRIVATE layerwatt_capture layerwatt_report layerwatt_results)
install(TARGETS _core DESTINATION layerwatt COMPONENT python)
# The adapter is compiled on the user's machine, and needs these.
install(FILES ../include/layerwatt/detail/engine.hpp ../include/layerwatt/detail/torch_call.hpp
        DESTINATION layerwatt/_torch/include/layerwatt/detail COMPONENT python)
if(NOT SKBUILD)
  install(DIRECTORY layerwatt DESTINATION . COMPONENT python PATTERN __pycache__ EXCLUDE)
endif()
