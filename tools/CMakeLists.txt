# The `netshm` command. It sends traffic through libfabric alone, as any application does. Of the
# provider's own code it takes the reading of settings, and the choice of a NIC.
find_package(CLI11 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)

add_library(netshm_tool_lib STATIC
  bench/batches.cpp
  bench/channel.cpp
  bench/command.cpp
  bench/domain.cpp
  bench/driver.cpp
  bench/duel.cpp
  bench/endpoint.cpp
  bench/entrants.cpp
  bench/handoff.cpp
  bench/neighbours.cpp
  bench/options.cpp
  bench/pair.cpp
  bench/pattern.cpp
  bench/rank.cpp
  bench/report.cpp
  bench/report_json.cpp
  bench/report_svg.cpp
  bench/sample.cpp
  bench/server.cpp
  bench/summary.cpp
  bench/team.cpp
  bench/usage.cpp
  bench/workload.cpp
  bench/workloads/collectives.cpp
  bench/workloads/device_copy.cpp
  bench/workloads/exchange.cpp
  bench/workloads/flush.cpp
  bench/workloads/growth.cpp
  bench/workloads/incast.cpp
  bench/workloads/latency.cpp
  bench/workloads/loaded.cpp
  bench/workloads/scale.cpp
  bench/workloads/stream.cpp
  bench/workloads/threads.cpp
  bench/workloads/transfer.cpp
  compare/compare.cpp
  compare/job.cpp
  doctor/clients.cpp
  doctor/device_memory.cpp
  doctor/doctor.cpp
  doctor/interface_choice.cpp
  doctor/machine.cpp
  doctor/other_host.cpp
  doctor/path_probe.cpp
  doctor/provider.cpp
  doctor/rails.cpp
  doctor/replay/gasnet.cpp
  doctor/replay/lci.cpp
  doctor/replay/mercury.cpp
  doctor/replay/mpich.cpp
  doctor/replay/nccl_plugin.cpp
  doctor/replay/open_mpi.cpp
  doctor/replay/open_shmem.cpp
  doctor/replay/rank.cpp
  inspect/commands.cpp
  inspect/inspector.cpp
  inspect/prometheus.cpp
  inspect/survey.cpp
  monitor/diagnosis.cpp
  monitor/hosts.cpp
  monitor/job_report.cpp
  monitor/job_report_formats.cpp
  monitor/listener.cpp
  monitor/monitor.cpp
  monitor/roll_call.cpp
  monitor/roster.cpp
  run/command_line.cpp
  run/environment.cpp
  run/forwarding.cpp
  run/open_mpi.cpp
  run/open_mpi_program.cpp
  run/run.cpp
  support/fabric.cpp
  support/fields.cpp
  support/first_domain.cpp
  support/posix.cpp
  support/settings.cpp
  support/text.cpp)
target_link_libraries(netshm_tool_lib
  PUBLIC netshm_objects fmt::fmt-header-only
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
# `netshm bench -p ucx` needs UCX's headers here, and loads the library only when it runs.
find_path(UCX_INCLUDE_DIR ucp/api/ucp.h)
if(UCX_INCLUDE_DIR AND NOT NETSHM_PORTABLE AND NOT CMAKE_CROSSCOMPILING)
  target_sources(netshm_tool_lib PRIVATE bench/ucx_library.cpp bench/workloads/ucx_transfer.cpp)
  target_include_directories(netshm_tool_lib SYSTEM PRIVATE ${UCX_INCLUDE_DIR})
  target_compile_definitions(netshm_tool_lib PRIVATE NETSHM_HAVE_UCX)
endif()
# Every file would otherwise compile fmt again.
set_target_properties(netshm_tool_lib PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# The provider's headers and the command's give some names different meanings.
set_source_files_properties(support/first_domain.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(netshm_tool main.cpp support/lazy_libfabric.cpp)
target_link_options(netshm_tool PRIVATE LINKER:--as-needed LINKER:--gc-sections)
set_target_properties(netshm_tool PROPERTIES OUTPUT_NAME netshm)
target_link_libraries(netshm_tool PRIVATE netshm_tool_lib CLI11::CLI11)
# Nothing there is timed, and CLI11 is slow to optimise.
target_compile_options(netshm_tool PRIVATE -O0)
