#include "check.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int my_rank(void) {
  int rank;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int near_rank(void) { return my_rank() ^ 1; }
int far_rank(void) { return my_rank() ^ 2; }

void check(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: rank %d: failed: %s\n", file, line, my_rank(), condition);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static char pattern_byte(size_t position, int seed) {
  return (char)(((uint32_t)position + (uint32_t)seed * 7919U) * 2654435761U >> 24);
}

char* blank(size_t size) {
  char* bytes = calloc(size + 1, 1);
  CHECK(bytes != NULL);
  return bytes;
}

char* patterned(size_t size, int seed) {
  char* bytes = blank(size);
  for (size_t i = 0; i < size; i++) bytes[i] = pattern_byte(i, seed);
  return bytes;
}

bool has_pattern(const char* bytes, size_t size, int seed) {
  for (size_t i = 0; i < size; i++) {
    if (bytes[i] != pattern_byte(i, seed)) return false;
  }
  return true;
}

void check_status(const MPI_Status* status, int source, int tag, int size) {
  int count;
  MPI_Get_count(status, MPI_BYTE, &count);
  CHECK(status->MPI_SOURCE == source);
  CHECK(status->MPI_TAG == tag);
  CHECK(count == size);
}
