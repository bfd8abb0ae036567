# One target per stage. A stage includes only the stages that it links.
function(layerwatt_stage name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;PRIVATE")
  list(TRANSFORM arg_SOURCES PREPEND "${name}/")
  list(TRANSFORM arg_USES PREPEND layerwatt_)
  add_library(layerwatt_${name} STATIC ${arg_SOURCES})
  target_link_libraries(layerwatt_${name} PUBLIC ${arg_USES} PRIVATE layerwatt_fmt ${arg_PRIVATE})
endfunction()

layerwatt_stage(model SOURCES error.cpp file.cpp grid.cpp text.cpp)
target_include_directories(layerwatt_model PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(layerwatt_model PUBLIC LAYERWATT_VERSION="${PROJECT_VERSION}")
target_compile_options(layerwatt_model PUBLIC -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# GCC 12 wrongly warns of overlaps inside std::string.
target_compile_options(layerwatt_model PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
target_link_libraries(layerwatt_model PUBLIC Threads::Threads)

layerwatt_stage(sensors USES model
                SOURCES cpu_share.cpp cpu_time.cpp poll_schedule.cpp powercap.cpp sampler.cpp)
layerwatt_stage(record USES model SOURCES origins.cpp recorder.cpp)
layerwatt_stage(runfile USES model PRIVATE layerwatt_json ZLIB::ZLIB
                SOURCES batches.cpp chunk.cpp metadata.cpp reader.cpp writer.cpp)
layerwatt_stage(session USES record runfile sensors SOURCES session.cpp)
layerwatt_stage(analysis USES model PRIVATE layerwatt_eigen
                SOURCES activity.cpp allocation.cpp analysis.cpp attribution.cpp budget.cpp
                        carbon.cpp columns.cpp domains.cpp equations.cpp fit.cpp increments.cpp
                        layer_tree.cpp loss_curve.cpp pass_log.cpp passes.cpp response.cpp rows.cpp
                        series.cpp slice.cpp steps.cpp ticks.cpp timeline.cpp uncertainty.cpp)
layerwatt_stage(report USES model PRIVATE layerwatt_json
                SOURCES csv.cpp csv_cells.cpp emissions.cpp json.cpp output_file.cpp table.cpp units.cpp)

add_executable(layerwatt cli/main.cpp)
target_link_libraries(layerwatt PRIVATE layerwatt_analysis layerwatt_report layerwatt_runfile
                                        layerwatt_fmt)
if(SKBUILD)
  install(TARGETS layerwatt DESTINATION "${SKBUILD_SCRIPTS_DIR}")
else()
  install(TARGETS layerwatt)
endif()
