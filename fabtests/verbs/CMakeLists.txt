# These run in a QEMU guest, which scripts/verbs-guest boots.
netshm_fabtest_program(fabtest_verbs machine_test.cpp port_test.cpp read_test.cpp)
target_link_libraries(fabtest_verbs PRIVATE fault_scenes)
set_target_properties(fabtest_verbs PROPERTIES UNITY_BUILD ON)

if(VERBS_FOUND)
  add_test(NAME verbs.guest
           COMMAND ${PROJECT_SOURCE_DIR}/scripts/verbs-guest --build ${PROJECT_BINARY_DIR} short)
  set_tests_properties(verbs.guest PROPERTIES LABELS verbs PROCESSORS 2 TIMEOUT 660
                       SKIP_RETURN_CODE 77)
endif()
