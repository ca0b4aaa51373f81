netshm_fabtest_program(fabtest_collectives
  ending_test.cpp failure_test.cpp group_test.cpp member.cpp reference_test.cpp
  synchronisation_test.cpp waiting_test.cpp)
set_target_properties(fabtest_collectives PROPERTIES UNITY_BUILD ON)

# Without shared memory every rank is a node, so hosts add nothing on `net`.
netshm_fabtest(fabtest_collectives NAME collectives ENTRIES composite FILTER "-Absent.*"
               LABELS collectives)
netshm_fabtest(fabtest_collectives NAME collectives ENTRIES net FILTER "-Absent.*:Nodes.*"
               LABELS collectives)
netshm_fabtest(fabtest_collectives NAME collectives ENTRIES shm FILTER "Absent.*"
               LABELS collectives)
