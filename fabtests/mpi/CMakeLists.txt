# The script compiles the program itself, since each MPI has its own headers and library.
function(add_mpi_test mpi entry hosts threading)
  set(name mpi.${mpi}.${entry}.hosts${hosts}.${threading})
  add_test(NAME ${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${mpi} ${entry} ${hosts} ${threading})
  set_tests_properties(${name} PROPERTIES LABELS mpi PROCESSORS 2 TIMEOUT 180 SKIP_RETURN_CODE 77
                       ENVIRONMENT FI_PROVIDER_PATH=${NETSHM_PLUGIN_DIR})
endfunction()

foreach(mpi mpich openmpi5 openmpi4)
  foreach(entry composite net)
    add_mpi_test(${mpi} ${entry} 1 single)
    add_mpi_test(${mpi} ${entry} 2 single)
  endforeach()
  add_mpi_test(${mpi} composite 2 multiple) # takes both paths
endforeach()
