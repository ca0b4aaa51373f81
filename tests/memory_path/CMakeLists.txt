# The example path, as a plugin in a folder of its own. It is never installed.
set(NETSHM_PLUGIN_DIR ${CMAKE_CURRENT_BINARY_DIR}/libfabric)

add_library(memory-fi MODULE plugin.cpp)
target_link_libraries(memory-fi PRIVATE netshm_checked)
target_compile_options(memory-fi PRIVATE -O1)
target_link_options(memory-fi PRIVATE LINKER:-z,nodelete)
set_target_properties(memory-fi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${NETSHM_PLUGIN_DIR})

foreach(suite messages one_sided)
  get_directory_property(filter DIRECTORY ${PROJECT_SOURCE_DIR}/fabtests/api DEFINITION ${suite})
  netshm_fabtest(fabtest_api NAME api.${suite} FILTER ${filter} ENTRIES memory)
endforeach()
