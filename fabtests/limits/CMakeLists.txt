netshm_fabtest_program(fabtest_limits
  cancel_test.cpp crowd_test.cpp idle_endpoints_test.cpp queue_test.cpp)
target_link_libraries(fabtest_limits PRIVATE fault_scenes)
# The provider is to find this program's `syscall`.
set_target_properties(fabtest_limits PROPERTIES ENABLE_EXPORTS ON)

# A suite's name says on which entries it runs: see ../faults/scenes.hpp.
set(threaded IdleEndpoints.*:Room.*)
netshm_fabtest(fabtest_limits NAME limits.threads ENTRIES composite net FILTER ${threaded}
               LABELS faults threads)
netshm_fabtest(fabtest_limits NAME limits ENTRIES composite FILTER "-Net*:${threaded}" LABELS faults)
netshm_fabtest(fabtest_limits NAME limits ENTRIES net FILTER "-Mixed*:${threaded}" LABELS faults)
netshm_fabtest(fabtest_limits NAME limits ENTRIES shm FILTER "-Net*:Mixed*:Queues.Hold*"
               LABELS faults)
