/* MPI_Compare_and_swap on the caller's own part of a window, in which Open MPI 4.1.4 crashes with
 * most choices of components. Compile it with -DTHREADS for MPI_THREAD_MULTIPLE.
 */
#include <stdint.h>
#include <stdio.h>

#include "../check.h"

static void swap_at(MPI_Win win, int target, int64_t from, int64_t to) {
  int64_t before = -1;
  MPI_Win_lock(MPI_LOCK_SHARED, target, 0, win);
  MPI_Compare_and_swap(&to, &from, &before, MPI_INT64_T, target, 0, win);
  MPI_Win_unlock(target, win);
  CHECK(before == from);
}

static void test_swaps(MPI_Comm comm, bool allocate) {
  int me;
  int size;
  MPI_Comm_rank(comm, &me);
  MPI_Comm_size(comm, &size);
  MPI_Win win;
  int64_t own;
  int64_t* word = &own;
  if (allocate) {
    MPI_Win_allocate(sizeof own, 1, MPI_INFO_NULL, comm, &word, &win);
  } else {
    MPI_Win_create(word, sizeof own, 1, MPI_INFO_NULL, comm, &win);
  }
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, me, 0, win);
  *word = 1;
  MPI_Win_unlock(me, win);
  swap_at(win, me, 1, 2);
  MPI_Barrier(comm);
  swap_at(win, (me + 1) % size, 2, 3);
  MPI_Barrier(comm);
  swap_at(win, me, 3, 4);
  MPI_Win_free(&win);
}

int main(int argc, char** argv) {
#ifdef THREADS
  int provided;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
#else
  MPI_Init(&argc, &argv);
#endif
  MPI_Comm host;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  const MPI_Comm comms[] = {MPI_COMM_WORLD, host, MPI_COMM_SELF};
  for (int i = 0; i < (int)(sizeof comms / sizeof(MPI_Comm)); i++) {
    test_swaps(comms[i], false);
    test_swaps(comms[i], true);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (my_rank() == 0) puts("passed: swap");
  MPI_Finalize();
  return 0;
}
