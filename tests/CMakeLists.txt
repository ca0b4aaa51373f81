# Tests of the provider's parts, linked in directly.
add_subdirectory(memory_path)
add_subdirectory(tools)

file(GLOB unit_tests CONFIGURE_DEPENDS core/*_test.cpp engine/*_test.cpp ofi/*_test.cpp
     prov_efa_like/*_test.cpp prov_shm/*_test.cpp)
list(FILTER unit_tests EXCLUDE REGEX wrap_test) # it needs to be optimised
add_executable(unit_test ${unit_tests})
target_link_libraries(unit_test PRIVATE netshm_checked GTest::gtest_main)
target_compile_options(unit_test PRIVATE -O0)
target_link_options(unit_test PRIVATE LINKER:--wrap=sendto)
set_target_properties(unit_test PROPERTIES UNITY_BUILD ON)
add_test(NAME unit COMMAND unit_test --gtest_filter=-Lock.*)
add_test(NAME unit.lock COMMAND unit_test --gtest_filter=Lock.*)
set_tests_properties(unit PROPERTIES LABELS unit TIMEOUT 120)
set_tests_properties(unit.lock PROPERTIES LABELS "unit;threads" TIMEOUT 120)

if(NOT NETSHM_SANITIZE)
  add_executable(wrap_test prov_shm/wrap_test.cpp)
  target_link_libraries(wrap_test PRIVATE netshm_checked GTest::gtest_main)
  target_compile_options(wrap_test PRIVATE -O2)
  add_test(NAME unit.wrap COMMAND wrap_test)
  set_tests_properties(unit.wrap PROPERTIES LABELS unit TIMEOUT 120)

  # A child that is forked while a thread initialises a local static would wait for it for ever.
  add_test(NAME unit.no_guarded_statics COMMAND ${CMAKE_NM} -Du $<TARGET_FILE:netshm>)
  set_tests_properties(unit.no_guarded_statics PROPERTIES LABELS unit
                       FAIL_REGULAR_EXPRESSION __cxa_guard_acquire)
endif()

add_test(NAME model.doorbell COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/prov_shm/check_model)
set_tests_properties(model.doorbell PROPERTIES LABELS model TIMEOUT 120 SKIP_RETURN_CODE 77)

# Real engines on a simulated network. The linker gives them seeded nonces.
add_library(simulated_world OBJECT simulation/ledger.cpp simulation/tcp_network.cpp
                                   simulation/world.cpp)
target_compile_options(simulated_world PRIVATE -Og)
set_target_properties(simulated_world PROPERTIES UNITY_BUILD ON)
target_link_libraries(simulated_world PUBLIC netshm_checked)
target_link_options(simulated_world INTERFACE LINKER:--wrap=_ZN6netshm11random_wordEv)

file(GLOB simulation_tests CONFIGURE_DEPENDS simulation/*_test.cpp)
add_executable(simulation_test ${simulation_tests})
target_link_libraries(simulation_test PRIVATE simulated_world GTest::gtest_main)
target_compile_options(simulation_test PRIVATE -O0)
set_target_properties(simulation_test PROPERTIES UNITY_BUILD ON)
add_test(NAME simulation COMMAND simulation_test)
set_tests_properties(simulation PROPERTIES LABELS simulation TIMEOUT 300)

if(NETSHM_FUZZ)
  add_subdirectory(fuzz)
endif()
