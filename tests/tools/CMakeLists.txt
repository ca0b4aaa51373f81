find_package(nlohmann_json REQUIRED)
add_executable(tool_test bench_test.cpp inspect_test.cpp monitor_test.cpp report_test.cpp
                         text_test.cpp)
target_link_libraries(tool_test PRIVATE netshm_tool_lib nlohmann_json::nlohmann_json
                                        GTest::gmock GTest::gtest_main)
target_compile_options(tool_test PRIVATE -O0)
set_target_properties(tool_test PROPERTIES UNITY_BUILD ON)
add_test(NAME tool.unit COMMAND tool_test)
set_tests_properties(tool.unit PROPERTIES LABELS tool TIMEOUT 60)

# Each case is a function of command_test.sh.
foreach(case usage formats transfers duel ucx publish failures modes hosts device doctor clients settings visit run report compare intel inspect rails demo)
  add_test(NAME tool.${case}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/command_test.sh ${PROJECT_BINARY_DIR} ${case})
  set_tests_properties(tool.${case} PROPERTIES LABELS tool TIMEOUT 180 SKIP_RETURN_CODE 77
                       PROCESSORS 2)
endforeach()

add_test(NAME tool.components
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/components_test.sh $<TARGET_FILE:netshm_tool>)
set_tests_properties(tool.components PROPERTIES LABELS tool TIMEOUT 180 SKIP_RETURN_CODE 77)

# Clients ask a newer libfabric for other things.
if(FABRIC_VERSION VERSION_LESS 2.6)
  add_test(NAME tool.clients.libfabric-2.6
           COMMAND ${PROJECT_SOURCE_DIR}/fabtests/api/on_runtime 2.6
                   ${CMAKE_CURRENT_SOURCE_DIR}/command_test.sh ${PROJECT_BINARY_DIR} clients)
  set_tests_properties(tool.clients.libfabric-2.6 PROPERTIES LABELS tool TIMEOUT 180
                       SKIP_RETURN_CODE 77 PROCESSORS 2)
endif()
