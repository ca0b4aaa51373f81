/* Times a step that all ranks take together. */
#pragma once

#include <mpi.h>

/* Repeats `step` for at least `seconds`, and returns the slowest rank's microseconds for one. */
static double time_steps(void (*step)(void), double seconds) {
  step(); /* first contact */
  step();
  double total = 0;
  long done = 0;
  for (long count = 1; total < seconds;) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (long i = 0; i < count; ++i) step();
    double time = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    total += time;
    done += count;
    if (time < seconds / 4) count *= 2;
  }
  return total / (double)done * 1e6;
}
