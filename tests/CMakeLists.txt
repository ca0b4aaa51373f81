# Tests of the provider's parts, linked in directly.
add_subdirectory(memory_path)
add_subdirectory(tools)

add_executable(unit_test core/address_table_test.cpp core/lock_test.cpp core/settings_test.cpp
               core/yield_policy_test.cpp engine/progress_policy_test.cpp
               prov_efa_like/inject_test.cpp engine/match_queue_test.cpp
               prov_efa_like/reliable_test.cpp prov_efa_like/stream_test.cpp
               prov_efa_like/congestion_control_test.cpp prov_efa_like/udp_device_test.cpp prov_shm/ring_test.cpp
               prov_shm/link_test.cpp prov_shm/shared_file_test.cpp prov_shm/streaming_test.cpp)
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
add_library(simulated_world OBJECT simulation/ledger.cpp simulation/world.cpp)
target_compile_options(simulated_world PRIVATE -Og)
set_target_properties(simulated_world PROPERTIES UNITY_BUILD ON)
target_link_libraries(simulated_world PUBLIC netshm_checked)
target_link_options(simulated_world INTERFACE LINKER:--wrap=_ZN6netshm11random_wordEv)

add_executable(simulation_test simulation/admission_test.cpp simulation/burst_test.cpp
               simulation/handshake_test.cpp simulation/network_test.cpp
               simulation/promise_test.cpp simulation/timer_test.cpp
               simulation/congestion_test.cpp simulation/encryption_test.cpp
               simulation/reachability_test.cpp simulation/credit_test.cpp simulation/rails_test.cpp)
target_link_libraries(simulation_test PRIVATE simulated_world GTest::gtest_main)
target_compile_options(simulation_test PRIVATE -O0)
set_target_properties(simulation_test PROPERTIES UNITY_BUILD ON)
add_test(NAME simulation COMMAND simulation_test)
set_tests_properties(simulation PROPERTIES LABELS simulation TIMEOUT 300)

if(NETSHM_FUZZ)
  add_subdirectory(fuzz)
endif()
