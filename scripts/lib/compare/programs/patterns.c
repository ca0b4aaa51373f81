/* The usual patterns of MPI programs, between the first half of the ranks and the second. It prints
 * a line of "PATTERN BYTES MICROSECONDS" for each.
 * Usage: patterns SECONDS [PATTERN]
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "steps.h"

enum { kKiB = 1024, kMiB = 1024 * kKiB, kWindow = 64, kFaces = 6, kRoom = 8 * kMiB };

static char* out;
static char* in;
static int size;
static int partner;
static int leads;
static MPI_Win window;

static void send_message(int bytes) { MPI_Send(out, bytes, MPI_BYTE, partner, 0, MPI_COMM_WORLD); }
static void receive_message(int bytes) {
  MPI_Recv(in, bytes, MPI_BYTE, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
static void compute(double seconds) {
  for (const double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) continue;
}

static void round_trip(void) {
  if (leads) send_message(size);
  receive_message(size);
  if (!leads) send_message(size);
}

static void stream(void) {
  MPI_Request requests[kWindow];
  MPI_Status statuses[kWindow];
  const int count = size > 64 * kKiB ? 8 : kWindow;
  for (int i = 0; i < count; ++i) {
    if (leads) MPI_Isend(out, size, MPI_BYTE, partner, 1, MPI_COMM_WORLD, &requests[i]);
    if (!leads) MPI_Irecv(in, size, MPI_BYTE, partner, 1, MPI_COMM_WORLD, &requests[i]);
  }
  MPI_Waitall(count, requests, statuses);
  leads ? receive_message(1) : send_message(1);
}

static void exchange(void) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(in, size, MPI_BYTE, partner, 0, MPI_COMM_WORLD, &request);
  send_message(size);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The six faces of a block travel while its interior is computed. */
static void overlap(void) {
  MPI_Request requests[2 * kFaces];
  MPI_Status statuses[2 * kFaces];
  for (int i = 0; i < kFaces; ++i)
    MPI_Irecv(&in[(size_t)i * size], size, MPI_BYTE, partner, 2, MPI_COMM_WORLD, &requests[i]);
  for (int i = 0; i < kFaces; ++i)
    MPI_Isend(out, size, MPI_BYTE, partner, 2, MPI_COMM_WORLD, &requests[kFaces + i]);
  compute(size > 64 * kKiB ? 1e-3 : 2e-4);
  MPI_Waitall(2 * kFaces, requests, statuses);
}

static void allreduce(void) {
  MPI_Allreduce(out, in, size / (int)sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}
static void alltoall(void) {
  MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
}
static void broadcast(void) { MPI_Bcast(out, size, MPI_BYTE, 0, MPI_COMM_WORLD); }

static void put(void) {
  if (!leads) return;
  MPI_Put(out, size, MPI_BYTE, partner, 0, size, MPI_BYTE, window);
  MPI_Win_flush(partner, window);
}

static void get(void) {
  if (!leads) return;
  MPI_Get(in, size, MPI_BYTE, partner, 0, size, MPI_BYTE, window);
  MPI_Win_flush(partner, window);
}

static void strided_get(void) {
  enum { kBlock = 256 };
  if (!leads) return;
  MPI_Datatype blocks = MPI_DATATYPE_NULL;
  MPI_Type_vector(size / kBlock, kBlock, 2 * kBlock, MPI_BYTE, &blocks);
  MPI_Type_commit(&blocks);
  MPI_Get(in, size, MPI_BYTE, partner, 0, 1, blocks, window);
  MPI_Win_flush(partner, window);
  MPI_Type_free(&blocks);
}

static void accumulate(void) {
  if (!leads) return;
  const int count = size / (int)sizeof(double);
  MPI_Accumulate(out, count, MPI_DOUBLE, partner, 0, count, MPI_DOUBLE, MPI_SUM, window);
  MPI_Win_flush(partner, window);
}

static void fetch_and_add(void) {
  if (!leads) return;
  MPI_Fetch_and_op(out, in, MPI_INT64_T, partner, 0, MPI_SUM, window);
  MPI_Win_flush(partner, window);
}

static const struct Pattern {
  const char* name;
  void (*step)(void);
  int sizes[6]; /* up to a 0 */
  int one_sided;
} kPatterns[] = {
    {"round-trip", round_trip, {8, 2 * kKiB, 16 * kKiB, 128 * kKiB, kMiB}},
    {"stream", stream, {8, 2 * kKiB, 16 * kKiB, 128 * kKiB, kMiB}},
    {"exchange", exchange, {8, 2 * kKiB, 16 * kKiB, 128 * kKiB, kMiB}},
    {"overlap", overlap, {2 * kKiB, 256 * kKiB}},
    {"allreduce", allreduce, {8, 16 * kKiB, kMiB}},
    {"alltoall", alltoall, {8, 16 * kKiB, kMiB}},
    {"broadcast", broadcast, {8}},
    {"put", put, {8, 128 * kKiB}, 1},
    {"get", get, {8, 128 * kKiB}, 1},
    {"strided-get", strided_get, {16 * kKiB}, 1},
    {"accumulate", accumulate, {8, 16 * kKiB}, 1},
    {"fetch-and-add", fetch_and_add, {8}, 1},
};

static void measure(const struct Pattern* pattern, double seconds, int prints) {
  /* Not before: an open window gives some MPIs more to poll. */
  if (window == MPI_WIN_NULL && pattern->one_sided) {
    MPI_Win_create(&in[kRoom - kMiB], kMiB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
  }
  for (const int* next = pattern->sizes; *next != 0; ++next) {
    size = *next;
    const double time = time_steps(pattern->step, seconds);
    if (prints) printf("%s %d %f\n", pattern->name, size, time);
  }
}

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  leads = rank < ranks / 2;
  partner = (rank + ranks / 2) % ranks;
  window = MPI_WIN_NULL;
  /* Like most of an application's buffers, they do not start a page. */
  static _Alignas(4096) char memory[2 * kRoom + 4096];
  for (size_t i = 0; i < sizeof memory; i += 4096) ((volatile char*)memory)[i] = 0;
  out = &memory[2112];
  in = &out[kRoom];

  for (size_t i = 0; i < sizeof kPatterns / sizeof *kPatterns; ++i) {
    if (argc < 3 || strcmp(argv[2], kPatterns[i].name) == 0)
      measure(&kPatterns[i], strtod(argv[1], NULL), rank == 0);
  }
  if (window != MPI_WIN_NULL) {
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
  }
  MPI_Finalize();
  return 0;
}
