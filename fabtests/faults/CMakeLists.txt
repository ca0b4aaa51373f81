add_library(fault_scenes STATIC process.cpp scenes.cpp)
target_link_libraries(fault_scenes PUBLIC fabtest_support)
target_compile_options(fault_scenes PRIVATE ${FABTEST_COMPILE_OPTIONS})

netshm_fabtest_program(fabtest_faults
  admission_test.cpp close_test.cpp confinement_test.cpp death_test.cpp flood_test.cpp guest_test.cpp
  busy_endpoint_test.cpp host_test.cpp restart_test.cpp settings_test.cpp stranger_test.cpp
  drain_link_test.cpp drain_test.cpp rails_test.cpp reachability_test.cpp topology_test.cpp
  dead_hosts_test.cpp tcp_test.cpp)
target_link_libraries(fabtest_faults PRIVATE fault_scenes GTest::gmock)

# A suite's name says on which entries it runs: see scenes.hpp.
netshm_fabtest(fabtest_faults NAME faults ENTRIES composite FILTER "-Net*" LABELS faults)
netshm_fabtest(fabtest_faults NAME faults ENTRIES net FILTER "-Shm*:Mixed*" LABELS faults)
netshm_fabtest(fabtest_faults NAME faults ENTRIES shm FILTER "-Net*:Mixed*" LABELS faults)

netshm_fabtest_program(fabtest_liveness
  absent_target_test.cpp delivery_test.cpp early_call_test.cpp early_send_test.cpp exit_test.cpp
  half_open_test.cpp lost_peer_test.cpp many_senders_test.cpp memcheck_test.cpp
  starvation_test.cpp stopped_neighbour_test.cpp suspension_test.cpp wake_up_test.cpp worst_order_test.cpp)
target_link_libraries(fabtest_liveness PRIVATE fault_scenes)
# The provider is to find this program's process_vm_writev and sendmsg.
set_target_properties(fabtest_liveness PROPERTIES ENABLE_EXPORTS ON)
set(threaded AbsentTarget.*:Exit.*)
set(threaded_on_shm ${threaded}:ShmStoppedNeighbour.*)
netshm_fabtest(fabtest_liveness NAME liveness.threads ENTRIES composite
               FILTER ${threaded_on_shm}:MixedWakeUp.* LABELS faults threads)
netshm_fabtest(fabtest_liveness NAME liveness.threads ENTRIES net FILTER ${threaded}
               LABELS faults threads)
netshm_fabtest(fabtest_liveness NAME liveness ENTRIES composite
               FILTER "-Net*:${threaded_on_shm}:MixedWakeUp.*" LABELS faults)
netshm_fabtest(fabtest_liveness NAME liveness ENTRIES net FILTER "-Shm*:Mixed*:${threaded}"
               LABELS faults)
# These two depend on the path alone, which is that of `net;shm`.
netshm_fabtest(fabtest_liveness NAME liveness ENTRIES shm
               FILTER "-Net*:Mixed*:ManySenders.*:Starvation.*" LABELS faults)

# A program of its own, because it replaces ioctl.
netshm_fabtest_program(fabtest_nic nic_test.cpp)
target_link_libraries(fabtest_nic PRIVATE fault_scenes)
netshm_fabtest(fabtest_nic NAME nic ENTRIES net LABELS faults)

netshm_fabtest_program(fabtest_soak soak/caller.cpp soak/lane.cpp soak/port.cpp soak/server.cpp
  soak/soak_test.cpp)
target_link_libraries(fabtest_soak PRIVATE fault_scenes)
netshm_fabtest(fabtest_soak NAME soak ENTRIES composite LABELS faults threads)

# It replaces operator new, as the sanitizers do.
if(NOT NETSHM_SANITIZE)
  netshm_fabtest_program(fabtest_exhaustion exhaustion_test.cpp)
  target_link_libraries(fabtest_exhaustion PRIVATE fault_scenes)
  netshm_fabtest(fabtest_exhaustion NAME exhaustion LABELS faults)

  netshm_fabtest_program(fabtest_sanitized_guest sanitized_guest_test.cpp)
  target_compile_options(fabtest_sanitized_guest PRIVATE -fsanitize=thread)
  target_link_options(fabtest_sanitized_guest PRIVATE -fsanitize=thread)
  foreach(entry composite net)
    # Older sanitizers cannot place their memory under the address randomisation of newer kernels.
    add_test(NAME sanitized_guest.${entry}
             COMMAND setarch --addr-no-randomize $<TARGET_FILE:fabtest_sanitized_guest> --entry=${entry})
    set_tests_properties(sanitized_guest.${entry} PROPERTIES LABELS "fabtests;faults" TIMEOUT 120
      SKIP_RETURN_CODE 77 ENVIRONMENT "FI_PROVIDER_PATH=${NETSHM_PLUGIN_DIR};TSAN_OPTIONS=halt_on_error=1")
    add_test(NAME memcheck.${entry}
             COMMAND valgrind --quiet --error-exitcode=1
                     --suppressions=${CMAKE_CURRENT_SOURCE_DIR}/loader.supp
                     $<TARGET_FILE:fabtest_liveness> --entry=${entry} --gtest_filter=Memcheck.*)
    set_tests_properties(memcheck.${entry} PROPERTIES LABELS "fabtests;faults" SKIP_RETURN_CODE 77
      TIMEOUT 300 ENVIRONMENT "FI_PROVIDER_PATH=${NETSHM_PLUGIN_DIR};NETSHM_TEST_SLOWDOWN=4")
  endforeach()
endif()
