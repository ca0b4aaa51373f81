/* MPI ping-pong between two pinned ranks, timed like the latency test of netshm bench.
 * Usage: pingpong SIZE SECONDS CORE CORE
 */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMostSteps = 1 << 20 };

static double stamps[kMostSteps + 1];
static char* source;
static char* destination;
static int size;
static int rank;

/* Leaves the length of each round trip in `stamps`, and returns their sum. */
static double bounce(int steps) {
  for (int step = 0; step <= steps; ++step) {
    if (rank == 0) {
      MPI_Send(source, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
      stamps[step] = MPI_Wtime(); /* while the message is on its way */
    }
    MPI_Recv(destination, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(source, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  }
  double total = stamps[steps] - stamps[0];
  for (int step = 0; step < steps; ++step) stamps[step] = stamps[step + 1] - stamps[step];
  MPI_Bcast(&total, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  return total;
}

static int ascending(const void* left, const void* right) {
  const double difference = *(const double*)left - *(const double*)right;
  return (difference > 0) - (difference < 0);
}

static char* touched_pages(size_t bytes) {
  const size_t page = 4096;
  char* pages = aligned_alloc(page, (bytes / page + 1) * page);
  if (!pages) exit(1);
  return memset(pages, 1, bytes);
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  size = atoi(argv[1]);
  const double seconds = atof(argv[2]);
  cpu_set_t core;
  CPU_ZERO(&core);
  CPU_SET(atoi(argv[3 + rank]), &core);
  if (sched_setaffinity(0, sizeof core, &core) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
  source = touched_pages(size);
  destination = touched_pages(size);

  bounce(16); /* first contact */
  int steps = 1;
  double total = 0;
  while ((total = bounce(steps)) < seconds && steps < kMostSteps) steps *= 2;

  if (rank == 0) {
    const double half_in_ns = 1e9 / 2;
    qsort(stamps, steps, sizeof *stamps, ascending);
    printf("median %f ns\nmean %f ns\np99 %f ns\n", stamps[steps / 2] * half_in_ns,
           total / steps * half_in_ns, stamps[steps * 99 / 100] * half_in_ns);
  }
  MPI_Finalize();
  return 0;
}
