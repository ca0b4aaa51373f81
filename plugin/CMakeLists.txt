# libnetshm.so, and the stubs that libfabric loads.
find_package(Boost 1.74 REQUIRED)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
if(NETSHM_PORTABLE)
  set_property(TARGET PkgConfig::SODIUM PROPERTY INTERFACE_LINK_LIBRARIES ${SODIUM_LIBDIR}/libsodium.a)
endif()

set(folders core peer_api engine ofi collectives prov_shm prov_efa_like)
list(TRANSFORM folders REPLACE ".+" "${PROJECT_SOURCE_DIR}/\\0/*.cpp" OUTPUT_VARIABLE patterns)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
if(NOT VERBS_FOUND)
  list(FILTER sources EXCLUDE REGEX /prov_efa_like/verbs/)
endif()

function(add_provider_library name)
  add_library(${name} STATIC ${sources} entries.cpp)
  if(VERBS_FOUND)
    target_link_libraries(${name} PUBLIC PkgConfig::VERBS)
    target_compile_definitions(${name} PRIVATE NETSHM_HAVE_VERBS)
  endif()
  target_link_libraries(${name} PUBLIC PkgConfig::FABRIC PkgConfig::SODIUM Boost::headers
                                       Threads::Threads ${CMAKE_DL_LIBS} rt)
  target_include_directories(${name} SYSTEM PUBLIC
                             $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(${name} PUBLIC NETSHM_VERSION="${PROJECT_VERSION}")
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()
add_provider_library(netshm_objects)

# Tests link netshm_checked, which has assertions. Under a sanitizer the plugins have them too.
if(NETSHM_SANITIZE)
  target_compile_definitions(netshm_objects PUBLIC NETSHM_ASSERTIONS)
  add_library(netshm_checked ALIAS netshm_objects)
elseif(NETSHM_TESTS)
  add_provider_library(netshm_checked)
  target_compile_definitions(netshm_checked PUBLIC NETSHM_ASSERTIONS)
  target_compile_options(netshm_checked PRIVATE -O1)
endif()

include(CheckCXXCompilerFlag)
function(tune_if_possible flag)
  string(MAKE_C_IDENTIFIER "NETSHM_HAS${flag}" known)
  check_cxx_compiler_flag("-Werror ${flag}" ${known})
  if(${known})
    target_compile_options(netshm_objects PRIVATE ${flag})
  endif()
endfunction()
# Intel cores from Skylake to Cascade Lake cannot cache a jump that crosses a 32-byte boundary.
tune_if_possible(-Wa,-mbranches-within-32B-boundaries)
# GCC would guess that a channel has the default methods, and test for that on every call.
tune_if_possible(-fno-devirtualize-speculatively)
# A wide load of narrow stores, and `rep stos`, both wait for the stores to a peer's ring before them.
tune_if_possible(-fno-tree-slp-vectorize)
tune_if_possible(-mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign)

# A few large units compile several times faster, and let the fast paths inline across files.
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  string(REGEX REPLACE "^(base|monitor|os|security|settings|tables)$" core group ${group})
  string(REGEX REPLACE "^(connections|discovery)$" prov_efa_like group ${group})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
set_source_files_properties(${PROJECT_SOURCE_DIR}/core/base/format.cpp PROPERTIES
                            UNITY_GROUP "" SKIP_UNITY_BUILD_INCLUSION ON COMPILE_DEFINITIONS FMT_HEADER_ONLY)

add_library(netshm SHARED registration.cpp)
target_link_libraries(netshm PRIVATE netshm_objects)
# It is never unloaded: objects that an application has left open still point into it.
target_link_options(netshm PRIVATE LINKER:-z,nodelete LINKER:--as-needed
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# add_plugins(<folder under lib/> <name>...): libNAME-fi.so in that folder.
function(add_plugins folder)
  foreach(name IN LISTS ARGN)
    add_library(${name}-fi MODULE stub.cpp)
    target_compile_definitions(${name}-fi PRIVATE NETSHM_REGISTER=netshm_register_${name})
    target_link_libraries(${name}-fi PRIVATE netshm)
    set_target_properties(${name}-fi PROPERTIES
                          LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder}
                          BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/..")
  endforeach()
endfunction()
add_plugins(libfabric net shm)
add_plugins(libfabric-netshm netshm)
add_plugins(libfabric-tcp tcp rxm)

add_library(netshm-intel MODULE intel_loader.cpp)
target_link_libraries(netshm-intel PRIVATE PkgConfig::FABRIC ${CMAKE_DL_LIBS})
target_link_options(netshm-intel PRIVATE LINKER:--no-as-needed)
set_target_properties(netshm-intel PROPERTIES SKIP_BUILD_RPATH ON)

add_custom_target(plugins DEPENDS net-fi shm-fi netshm-fi tcp-fi rxm-fi netshm-intel)
