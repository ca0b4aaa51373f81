/* Checks the data that MPI delivers, on four ranks.
 *
 * Usage: mpi_check single|multiple NEAR_MIB FAR_MIB
 *
 * At the end each rank sends NEAR_MIB to its neighbour and FAR_MIB to a rank in the other pair: so
 * much that the byte counts of the paths and interfaces show which way it went.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

static void exchange_bulk(int peer, int mebibytes) {
  enum { kChunk = 4 << 20 };
  char* out = patterned(kChunk, my_rank());
  char* expected = patterned(kChunk, peer);
  char* in = blank(kChunk);
  for (int sent = 0; sent < mebibytes; sent += kChunk >> 20) {
    memset(in, 0, kChunk);
    MPI_Sendrecv(out, kChunk, MPI_BYTE, peer, 0, in, kChunk, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    CHECK(memcmp(in, expected, kChunk) == 0);
  }
  free(in);
  free(expected);
  free(out);
}

static void passed(const char* part) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (my_rank() == 0) printf("passed: %s\n", part);
  fflush(stdout);
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fprintf(stderr, "usage: %s single|multiple NEAR_MIB FAR_MIB\n", argv[0]);
    return 2;
  }
  const int wanted = strcmp(argv[1], "multiple") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int provided;
  int ranks;
  MPI_Init_thread(&argc, &argv, wanted, &provided);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  CHECK(provided >= wanted);
  CHECK(ranks == kRanks);

  test_point_to_point(near_rank());
  test_point_to_point(far_rank());
  test_point_to_point(my_rank());
  passed("point-to-point");
  test_many_requests(far_rank());
  passed("many requests");
  test_wildcards();
  passed("wildcards");
  test_collectives();
  passed("collectives");
  test_one_sided();
  passed("one-sided");
  if (wanted == MPI_THREAD_MULTIPLE) {
    test_threads();
    passed("threads");
  }
  exchange_bulk(near_rank(), atoi(argv[2]));
  exchange_bulk(far_rank(), atoi(argv[3]));
  passed("bulk");
  MPI_Finalize();
  return 0;
}
