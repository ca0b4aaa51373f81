# Language level, warnings, sanitizers, and the shape of the build tree.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS ON) # libfabric's headers and 128-bit atomics need the GNU dialect
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The build tree has the shape of an install.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(NETSHM_PLUGIN_DIR ${PROJECT_BINARY_DIR}/lib/libfabric)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(NETSHM_WERROR)
  add_compile_options(-Werror)
endif()
if(NETSHM_SANITIZE)
  add_compile_options(-fsanitize=${NETSHM_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${NETSHM_SANITIZE})
endif()

if(NETSHM_PORTABLE)
  # libgcc_s stays shared: glibc's pthread_cancel unwinds with it, and two unwinders cannot mix.
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,ALL LINKER:-z,defs
                   LINKER:--allow-shlib-undefined)
endif()

# Project headers are named from the root ("core/base/log.hpp"), installed ones as users name them.
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
