# find_package(netshm) gives:
#   netshm::headers     the extension headers, with libfabric
#   NETSHM_PLUGIN_DIR   the value for FI_PROVIDER_PATH
include(CMakeFindDependencyMacro)
find_dependency(PkgConfig)
pkg_check_modules(netshm_fabric REQUIRED QUIET IMPORTED_TARGET libfabric>=1.17)

get_filename_component(netshm_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(NETSHM_PLUGIN_DIR "${netshm_prefix}/lib/libfabric")
if(NOT TARGET netshm::headers)
  add_library(netshm::headers INTERFACE IMPORTED)
  target_include_directories(netshm::headers INTERFACE "${netshm_prefix}/include")
  target_link_libraries(netshm::headers INTERFACE PkgConfig::netshm_fabric)
endif()
