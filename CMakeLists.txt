cmake_minimum_required(VERSION 3.22)
project(netshm VERSION 0.3.0 LANGUAGES C CXX
        DESCRIPTION "A libfabric provider for the NIC and for shared memory")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# Most of the compile time goes to library headers, so each target is compiled as one unit.
option(CMAKE_UNITY_BUILD "Compile each target's sources together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0 CACHE STRING "Sources in each unit; 0 for all")
option(NETSHM_TESTS "Build the tests" ON)
option(NETSHM_VERBS "Support RDMA NICs, if libibverbs is installed" ON)
option(NETSHM_PORTABLE "Link libstdc++ and libsodium in, for packages that run on other hosts" OFF)
option(NETSHM_WERROR "Treat warnings as errors" OFF)
option(NETSHM_FUZZ "Build the fuzzers; needs Clang and a sanitizer" OFF)
set(NETSHM_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(plugin)
add_subdirectory(tools)

if(NETSHM_TESTS)
  enable_testing()
  add_subdirectory(fabtests)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()

include(cmake/Packaging.cmake)
