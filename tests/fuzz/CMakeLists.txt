# libFuzzer targets. ctest runs each briefly from a fixed seed; by hand, give one a folder for its
# corpus and -max_total_time=SECONDS.
# Counters alone, without the tracing of comparisons, which would slow all other tests of this build.
target_compile_options(netshm_objects PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)

function(add_fuzzer name runs)
  add_executable(${name}_fuzz ${name}_fuzz.cpp)
  target_link_libraries(${name}_fuzz PRIVATE netshm_checked ${ARGN})
  target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  add_test(NAME fuzz.${name} COMMAND ${name}_fuzz -seed=1 -runs=${runs} -max_total_time=5
                                     -max_len=1024 -len_control=0 -timeout=20)
  # Debian's libfabric loads a library that would take SIGSEGV from the sanitizer.
  set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz TIMEOUT 120
                       ENVIRONMENT IPATH_NO_BACKTRACE=1)
endfunction()

add_fuzzer(datagram 10000 simulated_world)
add_fuzzer(link 10000 simulated_world)
add_fuzzer(handshake 10000 simulated_world)
add_fuzzer(shm 10000 -Wl,--wrap=process_vm_writev)
add_fuzzer(address 200000 -Wl,--wrap=getaddrinfo)
