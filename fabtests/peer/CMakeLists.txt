netshm_fabtest_program(fabtest_peer alias_test.cpp device_test.cpp lnx_test.cpp owner.cpp owner_test.cpp
                       stand_in_test.cpp)
target_link_libraries(fabtest_peer PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(fabtest_peer PROPERTIES UNITY_BUILD ON)

netshm_fabtest(fabtest_peer NAME peer.stand_in FILTER StandIn.*:OldOwner.* ENTRIES shm)
netshm_fabtest(fabtest_peer NAME peer.aliases FILTER Aliases.* ENTRIES composite)

# peer_test_on(<libfabric version> <name> <gtest filter> [<VAR=value>...])
function(peer_test_on runtime name filter)
  if(runtime VERSION_LESS FABRIC_VERSION AND NOT FABRIC_VERSION MATCHES "^${runtime}")
    return()
  endif()
  add_test(NAME peer.${name}
           COMMAND ${PROJECT_SOURCE_DIR}/fabtests/api/on_runtime ${runtime}
                   $<TARGET_FILE:fabtest_peer> --entry=shm --gtest_filter=${filter})
  set_tests_properties(peer.${name} PROPERTIES LABELS fabtests TIMEOUT 120
    ENVIRONMENT "FI_PROVIDER_PATH=${NETSHM_PLUGIN_DIR};${ARGN}" SKIP_RETURN_CODE 77)
endfunction()

peer_test_on(1.22 aliases-1.22 Aliases.*)
peer_test_on(2.6 aliases-2.6 Aliases.*)
peer_test_on(1.22 old_owner OldOwner.*)
peer_test_on(2.6 owner Owner.*:OwnersDevice.*)
peer_test_on(2.6 owner.with_driver OwnersDevice.* LD_LIBRARY_PATH=${NETSHM_STAND_IN_DIR})
peer_test_on(2.6 lnx Lnx.*)
peer_test_on(2.6 hmem Owner.*:LnxOnDevice.* NETSHM_TEST_MEMORY=device
             LD_LIBRARY_PATH=${NETSHM_STAND_IN_DIR})
