#include <stdlib.h>

#include "check.h"

static void test_broadcast(MPI_Comm comm, int rank, int ranks, int size) {
  const int root = ranks - 1;
  char* bytes = rank == root ? patterned(size, size) : blank(size);
  MPI_Bcast(bytes, size, MPI_BYTE, root, comm);
  CHECK(has_pattern(bytes, size, size));
  free(bytes);
}

static void test_scatter_and_gather(MPI_Comm comm, int ranks, int size) {
  char* whole = patterned((size_t)ranks * size, size);
  char* part = blank(size);
  char* gathered = blank((size_t)ranks * size);
  MPI_Scatter(whole, size, MPI_BYTE, part, size, MPI_BYTE, 0, comm);
  MPI_Allgather(part, size, MPI_BYTE, gathered, size, MPI_BYTE, comm);
  CHECK(has_pattern(gathered, (size_t)ranks * size, size));
  free(gathered);
  free(part);
  free(whole);
}

static void test_all_to_all(MPI_Comm comm, int rank, int ranks, int count) {
  int* out = (int*)blank(sizeof(int) * ranks * count);
  int* in = (int*)blank(sizeof(int) * ranks * count);
  for (int i = 0; i < ranks * count; i++) out[i] = i * ranks + rank;
  MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, comm);
  for (int i = 0; i < ranks * count; i++) {
    CHECK(in[i] == (rank * count + i % count) * ranks + i / count);
  }
  free(in);
  free(out);
}

static void test_reductions(MPI_Comm comm, int rank, int ranks, int count) {
  int* mine = (int*)blank(sizeof(int) * count);
  int* result = (int*)blank(sizeof(int) * count);
  for (int i = 0; i < count; i++) mine[i] = i + rank;

  MPI_Request request;
  MPI_Iallreduce(mine, result, count, MPI_INT, MPI_SUM, comm, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  for (int i = 0; i < count; i++) CHECK(result[i] == i * ranks + ranks * (ranks - 1) / 2);

  MPI_Reduce(mine, result, count, MPI_INT, MPI_MAX, 0, comm);
  for (int i = 0; rank == 0 && i < count; i++) CHECK(result[i] == i + ranks - 1);

  MPI_Scan(mine, result, count, MPI_INT, MPI_SUM, comm);
  for (int i = 0; i < count; i++) CHECK(result[i] == i * (rank + 1) + rank * (rank + 1) / 2);
  free(result);
  free(mine);
}

static void test_collectives_on(MPI_Comm comm) {
  int rank;
  int ranks;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &ranks);
  const int counts[] = {1, 1500, 40000};
  for (int i = 0; i < LENGTH(counts); i++) {
    test_broadcast(comm, rank, ranks, counts[i]);
    test_scatter_and_gather(comm, ranks, counts[i]);
    test_all_to_all(comm, rank, ranks, counts[i]);
    test_reductions(comm, rank, ranks, counts[i]);
  }
}

void test_collectives(void) {
  test_collectives_on(MPI_COMM_WORLD);
  MPI_Comm across;
  MPI_Comm_split(MPI_COMM_WORLD, my_rank() % 2, 0, &across);
  test_collectives_on(across);
  MPI_Comm_free(&across);
}
