/* What a wrong choice of an MPI's components takes away: shared windows, and some accumulates.
 *
 * Usage: windows RANKS-ON-EACH-HOST
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "../check.h"

static void test_shared_window(int neighbours) {
  MPI_Comm node;
  int size;
  int me;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  MPI_Comm_size(node, &size);
  MPI_Comm_rank(node, &me);
  CHECK(size == neighbours);

  MPI_Win win;
  int* mine;
  int* next;
  MPI_Aint bytes;
  int unit;
  MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, node, &mine, &win);
  MPI_Win_shared_query(win, (me + 1) % size, &bytes, &unit, &next);
  MPI_Win_fence(0, win);
  *mine = 100 + me;
  MPI_Win_fence(0, win);
  CHECK(*next == 100 + (me + 1) % size);
  MPI_Win_free(&win);
  MPI_Comm_free(&node);
}

enum { kCells = 40 }; /* above the count up to which Open MPI uses the network's atomics */
typedef union {
  int32_t int32[kCells];
  int64_t int64[kCells];
  double real[kCells];
} Cells;

static Cells filled(MPI_Datatype type, int first) {
  Cells cells = {0};
  for (int i = 0; i < kCells; i++) {
    if (type == MPI_INT32_T) cells.int32[i] = first + i;
    if (type == MPI_INT64_T) cells.int64[i] = first + i;
    if (type == MPI_DOUBLE) cells.real[i] = first + i;
  }
  return cells;
}

static bool same(const Cells* a, const Cells* b) {
  for (int i = 0; i < kCells; i++) {
    if (a->int64[i] != b->int64[i]) return false;
  }
  return true;
}

/* Each rank changes the cells of `target`, of which it is the only user, and fetches them. */
static void test_operation(MPI_Win win, int target, MPI_Datatype type, MPI_Op op, int count) {
  const Cells start = filled(type, 6);
  const Cells operand = filled(type, 11);
  Cells expected = start;
  Cells fetched = start;
  Cells after;
  MPI_Put(&start, sizeof start, MPI_BYTE, target, 0, sizeof start, MPI_BYTE, win);
  MPI_Win_flush(target, win);
  MPI_Accumulate(&operand, count, type, target, 0, count, type, op, win);
  MPI_Reduce_local(&operand, &expected, count, type, op);
  if (count == 1) {
    MPI_Fetch_and_op(&operand, &fetched, type, target, 0, op, win);
  } else {
    MPI_Get_accumulate(&operand, count, type, &fetched, count, type, target, 0, count, type, op,
                       win);
  }
  MPI_Win_flush(target, win);
  CHECK(same(&fetched, &expected));
  MPI_Reduce_local(&operand, &expected, count, type, op);
  MPI_Get(&after, sizeof after, MPI_BYTE, target, 0, sizeof after, MPI_BYTE, win);
  MPI_Win_flush(target, win);
  CHECK(same(&after, &expected));
}

static void test_accumulates(MPI_Win win, int target) {
  enum { kArithmetic = 4 };
  const MPI_Op ops[] = {MPI_MAX,  MPI_MIN,  MPI_SUM, MPI_PROD, MPI_LAND,
                        MPI_BAND, MPI_LXOR, MPI_LOR, MPI_BOR,  MPI_BXOR};
  MPI_Win_lock_all(0, win);
  for (int i = 0; i < LENGTH(ops); i++) {
    test_operation(win, target, MPI_INT32_T, ops[i], 1);
    test_operation(win, target, MPI_INT64_T, ops[i], i % 2 == 0 ? 1 : kCells);
    if (i < kArithmetic) test_operation(win, target, MPI_DOUBLE, ops[i], 2);
  }
  MPI_Win_unlock_all(win);
  MPI_Barrier(MPI_COMM_WORLD);
}

static void test_compare_and_swap(MPI_Win win, int target) {
  const int64_t values[] = {5, 6};
  int64_t before[2];
  MPI_Win_lock_all(0, win);
  MPI_Accumulate(&values[0], 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, MPI_REPLACE, win);
  for (int i = 0; i < 2; i++) {
    MPI_Win_flush(target, win);
    MPI_Compare_and_swap(&values[1], &values[0], &before[i], MPI_INT64_T, target, 0, win);
  }
  MPI_Win_unlock_all(win);
  CHECK(before[0] == values[0] && before[1] == values[1]);
  MPI_Barrier(MPI_COMM_WORLD);
}

static void test_window(MPI_Win win) {
  test_accumulates(win, near_rank());
  test_accumulates(win, far_rank());
  test_compare_and_swap(win, my_rank());
  test_compare_and_swap(win, near_rank());
  test_compare_and_swap(win, far_rank());
  MPI_Win_free(&win);
}

int main(int argc, char** argv) {
  int provided;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided); /* as mpi4py does */
  CHECK(argc == 2);
  test_shared_window(atoi(argv[1]));

  MPI_Win win;
  Cells cells;
  MPI_Win_create(&cells, sizeof cells, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  test_window(win);
  Cells* allocated;
  MPI_Win_allocate(sizeof cells, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &win);
  test_window(win);

  if (my_rank() == 0) puts("passed: windows");
  MPI_Finalize();
  return 0;
}
