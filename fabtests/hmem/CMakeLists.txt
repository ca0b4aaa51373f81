# Device memory, on a stand-in for the CUDA driver. scripts/test-gpu runs fabtest_hmem on a real one.
add_library(cuda_stand_in SHARED stand_in.cpp)
set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${NETSHM_STAND_IN_DIR})
target_compile_options(cuda_stand_in PRIVATE ${FABTEST_COMPILE_OPTIONS})

# Empty libraries that have the names of other vendors' runtimes, and of a CUDA driver that is too old.
set(empty_dir ${CMAKE_CURRENT_BINARY_DIR}/empty)
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
foreach(name IN ITEMS cuda hsa-runtime64 ze_loader)
  add_library(empty_${name} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  set_target_properties(empty_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1
                        LIBRARY_OUTPUT_DIRECTORY ${empty_dir})
  add_dependencies(cuda_stand_in empty_${name})
endforeach()

netshm_fabtest_program(fabtest_hmem failure_test.cpp ipc_test.cpp memory_kinds_test.cpp offer_test.cpp
                       setup_test.cpp transfer_test.cpp)
# A relative path, so that a build can be carried to a machine that has a GPU.
file(RELATIVE_PATH empty_from_program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${empty_dir})
target_compile_definitions(fabtest_hmem PRIVATE EMPTY_LIBRARIES="$ORIGIN/${empty_from_program}")
target_link_libraries(fabtest_hmem PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(fabtest_hmem cuda_stand_in)

set(stand_in LABELS hmem ENVIRONMENT LD_LIBRARY_PATH=${NETSHM_STAND_IN_DIR})
netshm_fabtest(fabtest_hmem NAME hmem ENTRIES composite shm ${stand_in})
netshm_fabtest(fabtest_hmem NAME hmem ENTRIES net FILTER -Ipc.* ${stand_in})
netshm_fabtest(fabtest_hmem NAME hmem.no_stand_in FILTER AnyMachine.* ENTRIES composite LABELS hmem)

# The other suites, with every buffer on the stand-in's device: see support/device_view.hpp.
set(on_device ${stand_in} NETSHM_TEST_MEMORY=device)
netshm_fabtest(fabtest_api NAME hmem.api ${on_device} NETSHM_TEST_MIX_ROUNDS=8 FILTER
  Message.*:Completion*:Matching.*:Truncation.*:Peek.*:Cancel.*:MultiReceive.*:Rma.*:Atomic.*:MemoryRegion.*:Counters.*:Trigger.*:RandomMix.*)
netshm_fabtest(fabtest_collectives NAME hmem.collectives ENTRIES composite ${on_device}
               FILTER Nodes.ThreeUnevenWithLoss)

find_path(NETSHM_CUDA_HEADERS cuda.h PATHS /usr/local/cuda/include ENV CUDA_HOME PATH_SUFFIXES include)
if(NETSHM_CUDA_HEADERS)
  add_library(cuda_declarations OBJECT declarations.cpp)
  target_include_directories(cuda_declarations SYSTEM PRIVATE ${NETSHM_CUDA_HEADERS})
endif()
