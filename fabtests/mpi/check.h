/* What the parts of the MPI test share. Any failed check aborts the whole job. */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum { kRanks = 4, kLargest = 300000 };

/* Ranks 0 and 1 share a host, and so do 2 and 3. */
int my_rank(void);
int near_rank(void);
int far_rank(void);

void check(bool holds, const char* condition, const char* file, int line);

/* Buffers of bytes that depend on their position and on a seed. The caller frees them. */
char* blank(size_t size);
char* patterned(size_t size, int seed);
bool has_pattern(const char* bytes, size_t size, int seed);

/* Checks the envelope of a message of MPI_BYTE. */
void check_status(const MPI_Status* status, int source, int tag, int size);

void test_point_to_point(int peer);
void test_many_requests(int peer);
void test_wildcards(void);
void test_collectives(void);
void test_one_sided(void);
void test_threads(void);
