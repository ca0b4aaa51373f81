add_executable(shaped_link shaped_link.cpp)

add_test(NAME link COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
set_tests_properties(link PROPERTIES LABELS link PROCESSORS 2 TIMEOUT 120 SKIP_RETURN_CODE 77
                     ENVIRONMENT FI_PROVIDER_PATH=${NETSHM_PLUGIN_DIR})
