if(NOT VERBS_FOUND)
  return()
endif()

# These run anywhere, on a stand-in for libibverbs that is part of the program.
netshm_fabtest_program(fabtest_fabric
  change_test.cpp choice_test.cpp registration_test.cpp slow_call_test.cpp stand_in.cpp
  token_test.cpp)
target_link_libraries(fabtest_fabric PRIVATE fault_scenes PkgConfig::VERBS ${CMAKE_DL_LIBS})
set_target_properties(fabtest_fabric PROPERTIES ENABLE_EXPORTS ON)
netshm_fabtest(fabtest_fabric NAME fabric ENTRIES net LABELS fabric threads)
if(NETSHM_SANITIZE)
  return()
endif()

# These run in a QEMU guest, which scripts/verbs-guest boots.
netshm_fabtest_program(fabtest_verbs
  broken_pair_test.cpp machine_test.cpp port_test.cpp rails_test.cpp read_test.cpp)
target_link_libraries(fabtest_verbs PRIVATE fault_scenes PkgConfig::VERBS ${CMAKE_DL_LIBS})
set_target_properties(fabtest_verbs PROPERTIES UNITY_BUILD ON)

add_test(NAME verbs.guest
         COMMAND ${PROJECT_SOURCE_DIR}/scripts/verbs-guest --build ${PROJECT_BINARY_DIR} short)
set_tests_properties(verbs.guest PROPERTIES LABELS verbs PROCESSORS 2 TIMEOUT 660
                     SKIP_RETURN_CODE 77)
