#include <stdint.h>
#include <stdlib.h>

#include "check.h"

/* What each rank exposes. */
typedef struct {
  int64_t tickets;
  int64_t winner;
  int64_t guarded;
  int64_t sums[512];
  char slots[kRanks][kLargest]; /* one for each origin */
} Window;

static MPI_Aint my_slot(void) {
  return (MPI_Aint)offsetof(Window, slots) + (MPI_Aint)my_rank() * kLargest;
}

static void test_fence(MPI_Win win, const Window* mine, int size) {
  char* out = patterned(size, size + my_rank());
  MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
  for (int target = 0; target < kRanks; target++) {
    MPI_Put(out, size, MPI_BYTE, target, my_slot(), size, MPI_BYTE, win);
  }
  MPI_Win_fence(0, win);
  for (int origin = 0; origin < kRanks; origin++) {
    CHECK(has_pattern(mine->slots[origin], size, size + origin));
  }
  char* back[kRanks];
  for (int target = 0; target < kRanks; target++) {
    back[target] = blank(size);
    MPI_Get(back[target], size, MPI_BYTE, target, my_slot(), size, MPI_BYTE, win);
  }
  MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
  for (int target = 0; target < kRanks; target++) {
    CHECK(has_pattern(back[target], size, size + my_rank()));
    free(back[target]);
  }
  free(out);
}

static void test_accumulate(MPI_Win win, const Window* mine) {
  enum { kCount = LENGTH(mine->sums) };
  int64_t terms[kCount];
  for (int i = 0; i < kCount; i++) terms[i] = i + my_rank();
  MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
  for (int target = 0; target < kRanks; target++) {
    MPI_Accumulate(terms, kCount, MPI_INT64_T, target, offsetof(Window, sums), kCount, MPI_INT64_T,
                   MPI_SUM, win);
  }
  MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
  for (int i = 0; i < kCount; i++) CHECK(mine->sums[i] == i * kRanks + kRanks * (kRanks - 1) / 2);
}

static void test_post_start_complete_wait(MPI_Win win, const Window* mine, int peer) {
  MPI_Group world;
  MPI_Group partner;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, 1, &peer, &partner);
  char* out = patterned(kLargest, my_rank());
  MPI_Win_post(partner, 0, win);
  MPI_Win_start(partner, 0, win);
  MPI_Put(out, kLargest, MPI_BYTE, peer, my_slot(), kLargest, MPI_BYTE, win);
  MPI_Win_complete(win);
  MPI_Win_wait(win);
  CHECK(has_pattern(mine->slots[peer], kLargest, peer));
  free(out);
  MPI_Group_free(&partner);
  MPI_Group_free(&world);
}

static int64_t read_number(MPI_Win win, MPI_Aint offset) {
  int64_t value = -1;
  MPI_Get(&value, 1, MPI_INT64_T, 0, offset, 1, MPI_INT64_T, win);
  MPI_Win_flush(0, win);
  return value;
}

/* A read and then a write, which lose counts unless the lock excludes the others. */
static void test_exclusive_lock(MPI_Win win) {
  enum { kRounds = 3 };
  for (int round = 0; round < kRounds; round++) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    const int64_t next = read_number(win, offsetof(Window, guarded)) + 1;
    MPI_Put(&next, 1, MPI_INT64_T, 0, offsetof(Window, guarded), 1, MPI_INT64_T, win);
    MPI_Win_unlock(0, win);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
  CHECK(read_number(win, offsetof(Window, guarded)) == kRounds * kRanks);
  MPI_Win_unlock(0, win);
}

/* On a single host, Open MPI 4.1.4 crashes in a compare-and-swap on the caller's own window, with
 * or without netshm. Each choice that avoids it rules out threads or datatypes, which we use. */
static bool can_swap_at(int target) {
#if defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION < 5
  return target != my_rank();
#else
  (void)target;
  return true;
#endif
}

/* Rank 0's words are the target of both paths at once. */
static void test_passive_atomics(MPI_Win win) {
  enum { kDraws = 8 };
  const int64_t one = 1;
  const int64_t nobody = 0;
  const int64_t me = my_rank() + 1;
  int64_t drawn = 0; /* a bit for each ticket */
  int64_t before;
  MPI_Win_lock_all(0, win);
  for (int draw = 0; draw < kDraws; draw++) {
    MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 0, offsetof(Window, tickets), MPI_SUM, win);
    MPI_Win_flush(0, win);
    CHECK(before >= 0 && before < kDraws * kRanks);
    drawn |= one << before;
  }
  before = me;
  if (can_swap_at(0)) {
    MPI_Compare_and_swap(&me, &nobody, &before, MPI_INT64_T, 0, offsetof(Window, winner), win);
  }
  MPI_Win_unlock_all(win);

  int64_t totals[] = {drawn, before == nobody};
  MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  CHECK(totals[0] == (one << kDraws * kRanks) - 1);
  CHECK(totals[1] == 1);
}

static void test_passive_transfer(MPI_Win win, int peer) {
  char* out = patterned(kLargest, -my_rank());
  char* back = blank(kLargest);
  MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, win);
  MPI_Put(out, kLargest, MPI_BYTE, peer, my_slot(), kLargest, MPI_BYTE, win);
  MPI_Win_flush(peer, win);
  MPI_Get(back, kLargest, MPI_BYTE, peer, my_slot(), kLargest, MPI_BYTE, win);
  MPI_Win_unlock(peer, win);
  CHECK(has_pattern(back, kLargest, -my_rank()));
  free(back);
  free(out);
}

void test_one_sided(void) {
  /* Memory of our own, as MPI would share what it allocates and so bypass libfabric. */
  Window* mine = (Window*)blank(sizeof(Window));
  MPI_Win win;
  MPI_Win_create(mine, sizeof(Window), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);

  test_fence(win, mine, 8);
  test_fence(win, mine, 5000);
  test_fence(win, mine, kLargest);
  test_accumulate(win, mine);
  test_post_start_complete_wait(win, mine, near_rank());
  /* MPICH counts posts whoever sent them, and waits for ever if the next epoch's comes early. */
  MPI_Barrier(MPI_COMM_WORLD);
  test_post_start_complete_wait(win, mine, far_rank());
  MPI_Barrier(MPI_COMM_WORLD);
  test_exclusive_lock(win);
  test_passive_atomics(win);
  test_passive_transfer(win, near_rank());
  test_passive_transfer(win, far_rank());

  MPI_Win_free(&win);
  free(mine);
}
