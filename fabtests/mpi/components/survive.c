/* A job with fault tolerance outlives a rank. It needs four, and calls only standard MPI, so that
 * nothing but its launch shows what it wants.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../check.h"

enum { kVictim = kRanks - 1 };

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  char* bytes = blank(kLargest);
  for (int root = 0; root < kRanks; root++) MPI_Bcast(bytes, 8, MPI_BYTE, root, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  if (my_rank() == kVictim) {
    usleep(300000); /* the others are sending to it by now */
    raise(SIGKILL);
  }

  /* Short ones keep coming, so that some are under way before the launcher tells of the death. */
  while (MPI_Send(bytes, 3000, MPI_BYTE, kVictim, 0, MPI_COMM_WORLD) == MPI_SUCCESS) usleep(50);
  const int next = (my_rank() + 1) % kVictim;
  const int previous = (my_rank() + kVictim - 1) % kVictim;
  char* out = patterned(kLargest, my_rank());
  CHECK(MPI_Sendrecv(out, kLargest, MPI_BYTE, next, 1, bytes, kLargest, MPI_BYTE, previous, 1,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
  CHECK(has_pattern(bytes, kLargest, previous));
  printf("passed: survive, on rank %d\n", my_rank());
  fflush(stdout);
  free(out);
  free(bytes);
  MPI_Finalize();
  return 0;
}
