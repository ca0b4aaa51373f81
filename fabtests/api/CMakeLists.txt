netshm_fabtest_program(fabtest_api
  common.cpp sleeper.cpp
  address_test.cpp atomic_test.cpp burst_test.cpp completion_test.cpp context_test.cpp
  counter_test.cpp discovery_test.cpp endpoint_test.cpp harness_test.cpp inject_size_test.cpp
  matching_test.cpp message_test.cpp multi_receive_test.cpp random_mix_test.cpp region_test.cpp
  rma_test.cpp shared_memory_test.cpp sleeping_test.cpp threads_test.cpp waiting_test.cpp
  extremes_test.cpp interruption_test.cpp leniency_test.cpp trigger_test.cpp yield_test.cpp)
target_link_libraries(fabtest_api PRIVATE ${CMAKE_DL_LIBS})
# GoogleTest's headers cost more than most of these files.
set_target_properties(fabtest_api PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 6)
# Wait sets, poll sets and FI_AV_MAP are deprecated in 2.x, and still supported.
target_compile_options(fabtest_api PRIVATE -Wno-deprecated-declarations)

set(threaded *Threads.*:Waiting.*:Sleeping.*:AutomaticProgress.*:Interruption.*:Yielding.*)
set(messages Message.*:Completion*:Matching.*:Truncation.*:Peek.*:Cancel.*:MultiReceive.*)
set(one_sided Rma.*:Atomic.*:MemoryRegion.*:Counters.*:Trigger.*:DeferredWork.*)
set(once Harness.*:Entries.*)

netshm_fabtest(fabtest_api NAME api.messages FILTER ${messages})
netshm_fabtest(fabtest_api NAME api.one_sided FILTER ${one_sided})
netshm_fabtest(fabtest_api NAME api.threads FILTER ${threaded} LABELS threads)
netshm_fabtest(fabtest_api NAME api.harness FILTER Harness.* ENTRIES net)
# Whatever no filter above names runs here, so that a new suite cannot be forgotten.
netshm_fabtest(fabtest_api NAME api.objects
               FILTER -${messages}:${one_sided}:${threaded}:${once}:Huge.*)

if(NOT NETSHM_SANITIZE)
  netshm_fabtest(fabtest_api NAME api.huge FILTER Huge.* ENTRIES net shm)
  netshm_fabtest_program(fabtest_overhead overhead_test.cpp)
  netshm_fabtest(fabtest_overhead NAME api.overhead)
endif()

# One binary, on the libfabric that it was built with and on the newer ones.
netshm_fabtest(fabtest_api NAME api.entries FILTER Entries.* ENTRIES composite)
foreach(runtime 1.22 2.6)
  if(runtime VERSION_GREATER FABRIC_VERSION)
    add_test(NAME api.libfabric-${runtime}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on_runtime ${runtime} $<TARGET_FILE:fabtest_api>
                     --gtest_filter=Entries.*:Hints.*:InjectSize.*:AddressVector.*:Truncation.*)
    set_tests_properties(api.libfabric-${runtime} PROPERTIES LABELS fabtests TIMEOUT 300
      ENVIRONMENT FI_PROVIDER_PATH=${NETSHM_PLUGIN_DIR} SKIP_RETURN_CODE 77)
  endif()
endforeach()
