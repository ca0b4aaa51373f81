add_library(fault_scenes STATIC process.cpp scenes.cpp)
target_link_libraries(fault_scenes PUBLIC fabtest_support)
target_compile_options(fault_scenes PRIVATE ${FABTEST_COMPILE_OPTIONS})

netshm_fabtest_program(fabtest_faults
  close_test.cpp confinement_test.cpp death_test.cpp flood_test.cpp guest_test.cpp
  connected_socket_test.cpp host_test.cpp restart_test.cpp settings_test.cpp stranger_test.cpp
  topology_test.cpp)
target_link_libraries(fabtest_faults PRIVATE fault_scenes GTest::gmock)

# A suite's name says on which entries it runs: see scenes.hpp.
netshm_fabtest(fabtest_faults NAME faults ENTRIES composite FILTER "-Net*" LABELS faults)
netshm_fabtest(fabtest_faults NAME faults ENTRIES net FILTER "-Shm*:Mixed*" LABELS faults)
netshm_fabtest(fabtest_faults NAME faults ENTRIES shm FILTER "-Net*:Mixed*" LABELS faults)

netshm_fabtest_program(fabtest_soak soak/caller.cpp soak/lane.cpp soak/port.cpp soak/server.cpp
  soak/soak_test.cpp)
target_link_libraries(fabtest_soak PRIVATE fault_scenes)
netshm_fabtest(fabtest_soak NAME soak ENTRIES composite LABELS faults)

# It replaces operator new, as the sanitizers do.
if(NOT NETSHM_SANITIZE)
  netshm_fabtest_program(fabtest_exhaustion exhaustion_test.cpp)
  target_link_libraries(fabtest_exhaustion PRIVATE fault_scenes)
  netshm_fabtest(fabtest_exhaustion NAME exhaustion LABELS faults)
endif()
