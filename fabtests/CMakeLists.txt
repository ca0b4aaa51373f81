# Multi-process conformance programs. They use the public libfabric API alone, and reach the
# provider as an application does: through FI_PROVIDER_PATH.
add_library(fabtest_support STATIC
  support/device_view.cpp support/endpoint.cpp support/main.cpp support/network.cpp support/objects.cpp
  support/pattern.cpp support/ranks.cpp support/target.cpp)
target_link_libraries(fabtest_support PUBLIC PkgConfig::FABRIC GTest::gtest Threads::Threads)

# Checks gain little from optimisation, and compile several times faster without it.
set(FABTEST_COMPILE_OPTIONS -O0)
target_compile_options(fabtest_support PRIVATE -O1)

# Of the stand-in for the CUDA driver. It is outside lib/, which has the shape of an install.
set(NETSHM_STAND_IN_DIR ${CMAKE_CURRENT_BINARY_DIR}/hmem/driver)

# netshm_fabtest_program(<program> <source>...)
function(netshm_fabtest_program program)
  add_executable(${program} ${ARGN})
  target_link_libraries(${program} PRIVATE fabtest_support)
  target_compile_options(${program} PRIVATE ${FABTEST_COMPILE_OPTIONS})
endfunction()

# netshm_fabtest(<program> [NAME <name>] [FILTER <gtest filter>] [ENTRIES composite|net|shm ...]
#                [LABELS <label>...] [ENVIRONMENT <VAR=value>...] [TIMEOUT <seconds>])
#
# Registers one ctest test, <name>.<entry>, for each entry (by default all three).
function(netshm_fabtest program)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAME;FILTER;TIMEOUT" "ENTRIES;LABELS;ENVIRONMENT")
  set(defaults NAME ${program} FILTER * TIMEOUT 300)
  while(defaults)
    list(POP_FRONT defaults key value)
    if(NOT arg_${key})
      set(arg_${key} ${value})
    endif()
  endwhile()
  if(NOT arg_ENTRIES)
    set(arg_ENTRIES composite net shm)
  endif()
  set(environment FI_PROVIDER_PATH=${NETSHM_PLUGIN_DIR} ${arg_ENVIRONMENT})
  foreach(entry IN LISTS arg_ENTRIES)
    set(labels fabtests ${entry} ${arg_LABELS})
    add_test(NAME ${arg_NAME}.${entry}
             COMMAND ${program} --entry=${entry} --gtest_filter=${arg_FILTER})
    set_tests_properties(${arg_NAME}.${entry} PROPERTIES
      LABELS "${labels}" ENVIRONMENT "${environment}" TIMEOUT ${arg_TIMEOUT} SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

add_subdirectory(api)
add_subdirectory(collectives)
add_subdirectory(faults)
add_subdirectory(hmem)
add_subdirectory(limits)
add_subdirectory(mapped)
add_subdirectory(peer)
add_subdirectory(verbs)
if(NOT NETSHM_SANITIZE) # a program without the sanitizer's runtime cannot load such a plugin
  add_subdirectory(link)
  add_subdirectory(mpi)
  add_subdirectory(pingpong)
endif()
