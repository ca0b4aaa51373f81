netshm_fabtest_program(fabtest_mapped access_test.cpp ending_test.cpp harm_test.cpp memory_test.cpp
  search_test.cpp)
# The provider is to find this program's fopen64.
set_target_properties(fabtest_mapped PROPERTIES ENABLE_EXPORTS ON)
target_link_libraries(fabtest_mapped PRIVATE fault_scenes)
netshm_fabtest(fabtest_mapped NAME mapped ENTRIES composite LABELS mapped)
netshm_fabtest(fabtest_mapped NAME mapped ENTRIES shm FILTER "-Mixed*" LABELS mapped)
