# These build with netshm, or on their own against an installed one:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
if(NOT DEFINED PROJECT_NAME)
  project(netshm_examples C)
  find_package(netshm REQUIRED)
  find_package(Threads REQUIRED)
  enable_testing()
endif()

add_library(example_support STATIC support.c)
target_link_libraries(example_support PUBLIC netshm::headers Threads::Threads)

# An example checks its own results, and sends on the loopback interface only.
function(netshm_example name)
  add_executable(example_${name} ${name}.c)
  target_link_libraries(example_${name} PRIVATE example_support)
  add_test(NAME example.${name} COMMAND example_${name})
  set_tests_properties(example.${name} PROPERTIES LABELS examples TIMEOUT 60
                       ENVIRONMENT FI_PROVIDER_PATH=${NETSHM_PLUGIN_DIR})
endfunction()

netshm_example(choose_entry)
netshm_example(forbid_shared_memory)
netshm_example(epoll_loop)
netshm_example(scalable_threads)
netshm_example(collective_groups)
