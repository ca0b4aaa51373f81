/* Threads of one rank send and receive at the same time, each with a tag of its own. */
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "check.h"

enum { kThreads = 4, kRounds = 20 };

/* There are more threads than cores, and MPI_Wait may spin. */
static void wait_politely(MPI_Request* request, MPI_Status* status) {
  for (int done = 0; MPI_Test(request, &done, status) == MPI_SUCCESS && !done;) sched_yield();
}

static void* converse(void* argument) {
  const int tag = *(const int*)argument;
  const int peer = tag % 2 ? near_rank() : far_rank();
  const int sizes[] = {8, 5000, 100000};
  for (int round = 0; round < kRounds; round++) {
    const int size = sizes[round % LENGTH(sizes)];
    const int seed = (round * kThreads + tag) * kRanks;
    char* out = patterned(size, seed + my_rank());
    char* in = blank(size);
    MPI_Request send;
    MPI_Request receive;
    MPI_Status status;
    MPI_Isend(out, size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &send);
    MPI_Irecv(in, size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &receive);
    wait_politely(&receive, &status);
    wait_politely(&send, MPI_STATUS_IGNORE);
    check_status(&status, peer, tag, size);
    CHECK(has_pattern(in, size, seed + peer));
    free(in);
    free(out);
  }
  return NULL;
}

void test_threads(void) {
  pthread_t threads[kThreads];
  int tags[kThreads];
  for (int i = 0; i < kThreads; i++) {
    tags[i] = i;
    CHECK(pthread_create(&threads[i], NULL, converse, &tags[i]) == 0);
  }
  for (int i = 0; i < kThreads; i++) pthread_join(threads[i], NULL);
}
