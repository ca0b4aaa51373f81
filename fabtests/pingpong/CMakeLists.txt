function(add_pingpong_test entry hosts loss)
  set(name pingpong.${entry}.hosts${hosts}.loss${loss})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${entry} ${hosts} ${loss})
  set_tests_properties(${name} PROPERTIES LABELS pingpong PROCESSORS 2 TIMEOUT 90
                       SKIP_RETURN_CODE 77 ENVIRONMENT FI_PROVIDER_PATH=${NETSHM_PLUGIN_DIR})
endfunction()

add_pingpong_test(shm 1 0)
foreach(entry composite net)
  add_pingpong_test(${entry} 1 0)
  add_pingpong_test(${entry} 2 0)
  add_pingpong_test(${entry} 2 10)
endforeach()
