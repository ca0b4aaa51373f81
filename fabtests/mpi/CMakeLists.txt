# The scripts compile their programs themselves, since each MPI has its own headers and library.
function(add_mpi_test name script)
  add_test(NAME mpi.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} $<TARGET_FILE:netshm_tool> ${ARGN})
  set_tests_properties(mpi.${name} PROPERTIES LABELS mpi PROCESSORS 2 TIMEOUT 180 SKIP_RETURN_CODE 77)
endfunction()

foreach(mpi mpich openmpi5 openmpi4)
  foreach(entry composite net)
    foreach(hosts 1 2)
      add_mpi_test(${mpi}.${entry}.hosts${hosts}.single run ${mpi} ${entry} ${hosts} single)
    endforeach()
  endforeach()
  add_mpi_test(${mpi}.composite.hosts2.multiple run ${mpi} composite 2 multiple) # takes both paths
  add_mpi_test(${mpi}.launch launch/run ${mpi})
  add_mpi_test(${mpi}.monitor monitor/run ${mpi})
endforeach()
# These two differ from MPICH 5 in how they start.
foreach(mpi mpich4 impi)
  foreach(hosts 1 2)
    add_mpi_test(${mpi}.composite.hosts${hosts}.single run ${mpi} composite ${hosts} single)
  endforeach()
  add_mpi_test(${mpi}.launch launch/run ${mpi})
endforeach()
foreach(case messages swap revoke survive recipe)
  add_mpi_test(components.${case} components/run ${case})
endforeach()
add_mpi_test(lammps lammps/run)
