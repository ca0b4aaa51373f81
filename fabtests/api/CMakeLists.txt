netshm_fabtest_program(fabtest_api harness_test.cpp)

netshm_fabtest(fabtest_api NAME api.harness FILTER Harness.* ENTRIES net)
