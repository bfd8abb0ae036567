find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_executable(layerwatt_tests
  attribution_test.cpp counters_test.cpp loss_test.cpp record_test.cpp report_test.cpp runfile_test.cpp
  sensors_test.cpp session_test.cpp simulation.cpp timeline_test.cpp)
target_link_libraries(layerwatt_tests PRIVATE layerwatt_analysis layerwatt_report layerwatt_session
                                              GTest::gtest_main)
if(NOT LAYERWATT_SANITIZE)
  target_compile_options(layerwatt_tests PRIVATE -O0)  # The tests' own code builds faster so.
endif()
gtest_discover_tests(layerwatt_tests DISCOVERY_MODE PRE_TEST)
