/* A job whose traffic is known, and which can fail in several ways.
 * Usage: job ring | crash | fault | abort | flood | endless */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../check.h"

enum { kRounds = 100, kSize = 3000 };

/* Each rank sends to the next, and so two of the four send between hosts. */
static void pass_around(int rounds) {
  char* out = patterned(kSize, my_rank());
  char* in = blank(kSize);
  const int previous = (my_rank() + kRanks - 1) % kRanks;
  for (int round = 0; round < rounds; ++round) {
    MPI_Sendrecv(out, kSize, MPI_BYTE, (my_rank() + 1) % kRanks, 0, in, kSize, MPI_BYTE, previous,
                 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK(has_pattern(in, kSize, previous));
  }
  free(out);
  free(in);
}

static void wait_for_last_rank(void) {
  if (my_rank() < kRanks - 1) {
    MPI_Recv(NULL, 0, MPI_BYTE, kRanks - 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return;
  }
  usleep(700 * 1000);
  for (int rank = 0; rank < kRanks - 1; ++rank)
    MPI_Send(NULL, 0, MPI_BYTE, rank, 1, MPI_COMM_WORLD);
}

/* Nobody receives these. */
static void flood(void) {
  char* out = patterned(kSize, my_rank());
  for (;;) MPI_Send(out, kSize, MPI_BYTE, far_rank(), 2, MPI_COMM_WORLD);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  CHECK(argc == 2);
  const bool is_last = my_rank() == kRanks - 1;
  pass_around(kRounds);
  MPI_Barrier(MPI_COMM_WORLD);
  if (is_last && strcmp(argv[1], "crash") == 0) raise(SIGKILL);
  if (is_last && strcmp(argv[1], "fault") == 0) raise(SIGSEGV);
  if (is_last && strcmp(argv[1], "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 5);
  if (strcmp(argv[1], "ring") == 0) wait_for_last_rank();
  if (strcmp(argv[1], "flood") == 0) flood();
  if (strcmp(argv[1], "endless") == 0) {
    puts("under way");
    fflush(stdout);
    for (;;) pass_around(1);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return 0;
}
