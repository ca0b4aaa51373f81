/* The communication of a step of a molecular dynamics code: six blocking sends of 6 to 24 KB to
 * neighbours, each against a posted receive, and then an allreduce. What arrives is checked.
 * Usage: halo SECONDS CORE CORE
 *
 * Two ranks get a core each. More share the two, as the kernel sees fit.
 */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

enum { kDimensions = 3, kShortest = 750, kLongest = kShortest << (kDimensions - 1) };

static double face[kLongest];
static double ghosts[kLongest];
static int rank;
static int ranks;

static void require(int holds) {
  if (holds) return;
  fprintf(stderr, "rank %d got a wrong value\n", rank);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void shift(int step, int distance, int count) {
  const int from = (rank + ranks - distance) % ranks;
  MPI_Request request;
  face[0] = rank;
  face[count - 1] = step;
  MPI_Irecv(ghosts, count, MPI_DOUBLE, from, 0, MPI_COMM_WORLD, &request);
  MPI_Send(face, count, MPI_DOUBLE, (rank + distance) % ranks, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  require(ghosts[0] == from && ghosts[count - 1] == step);
}

/* Returns the time that the slowest rank took. */
static double simulate(int steps) {
  const double start = MPI_Wtime();
  for (int step = 0; step < steps; ++step) {
    for (int dimension = 0; dimension < kDimensions; ++dimension) {
      const int distance = (1 << dimension) % ranks ? (1 << dimension) % ranks : 1;
      shift(step, distance, kShortest << dimension);
      shift(step, ranks - distance, kShortest << dimension);
    }
    double energy = step;
    MPI_Allreduce(MPI_IN_PLACE, &energy, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    require(energy == (double)step * ranks);
  }
  double time = MPI_Wtime() - start;
  MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return time;
}

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  cpu_set_t cores;
  CPU_ZERO(&cores);
  for (int i = 0; i < 2; ++i) {
    if (ranks > 2 || rank == i) CPU_SET(atoi(argv[2 + i]), &cores);
  }
  if (sched_setaffinity(0, sizeof cores, &cores) != 0) MPI_Abort(MPI_COMM_WORLD, 1);

  simulate(4); /* first contact */
  int steps = 4;
  double time = 0;
  while ((time = simulate(steps)) < atof(argv[1])) steps *= 2;
  if (rank == 0) printf("step %f ns\n", time / steps * 1e9);
  MPI_Finalize();
  return 0;
}
