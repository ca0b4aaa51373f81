/* Right uses of messages that Open MPI 4.1's `pml cm` gets wrong. It needs four ranks.
 *
 * Usage: messages [lower-bound|matched-ssend|cancel]     all of them by default
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../check.h"

static const int kSizes[] = {8, 5000, kLargest};
enum { kOffset = 24 };

/* `size` contiguous bytes that begin kOffset bytes after the buffer's address. */
static MPI_Datatype shifted_bytes(int size) {
  const MPI_Aint offset = kOffset;
  MPI_Datatype type;
  MPI_Type_create_hindexed_block(1, size, &offset, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  return type;
}

static char* shifted_pattern(int size, int seed) {
  char* pattern = patterned(size, seed);
  char* bytes = blank(kOffset + size);
  memcpy(bytes + kOffset, pattern, size);
  free(pattern);
  return bytes;
}

typedef int StartSend(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
static StartSend* const kSends[] = {MPI_Isend, MPI_Issend, MPI_Send_init, MPI_Ssend_init};

static bool is_persistent(StartSend* start) {
  return start == MPI_Send_init || start == MPI_Ssend_init;
}

static MPI_Request send_by(StartSend* start, const char* out, int count, MPI_Datatype type,
                           int peer) {
  MPI_Request request;
  start(out, count, type, peer, 0, MPI_COMM_WORLD, &request);
  if (is_persistent(start)) MPI_Start(&request);
  return request;
}

static MPI_Status finish(MPI_Request request) {
  MPI_Status status;
  MPI_Wait(&request, &status);
  if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  return status;
}

static void test_lower_bound(int peer, int size) {
  MPI_Datatype type = shifted_bytes(size);
  char* out = shifted_pattern(size, my_rank());
  for (int i = 0; i < LENGTH(kSends); i++) {
    char* in = blank(size);
    MPI_Request request = send_by(kSends[i], out, 1, type, peer);
    MPI_Recv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    finish(request);
    CHECK(has_pattern(in, size, peer));
    free(in);
  }
  free(out);
  MPI_Type_free(&type);
}

static void test_matched_ssend(int peer, int size) {
  char* out = patterned(size, my_rank());
  char* in = blank(size);
  MPI_Message message;
  MPI_Request request = send_by(MPI_Issend, out, size, MPI_BYTE, peer);
  MPI_Mprobe(peer, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
  MPI_Mrecv(in, size, MPI_BYTE, &message, MPI_STATUS_IGNORE);
  CHECK(has_pattern(in, size, peer));
  int done = 0;
  for (const double deadline = MPI_Wtime() + 20; !done && MPI_Wtime() < deadline;) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  CHECK(done);
  free(in);
  free(out);
}

/* A send is either cancelled or received, and its sender is told which. */
static void test_cancelled_send(int peer, int size) {
  char* out = patterned(size, my_rank());
  for (int i = 0; i < LENGTH(kSends); i++) {
    char* in = blank(size);
    MPI_Request send = send_by(kSends[i], out, size, MPI_BYTE, peer);
    MPI_Request receive;
    MPI_Cancel(&send);
    MPI_Irecv(in, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &receive);
    const MPI_Status status = finish(send);
    int mine_is_cancelled;
    int theirs_is_cancelled;
    MPI_Test_cancelled(&status, &mine_is_cancelled);
    MPI_Sendrecv(&mine_is_cancelled, 1, MPI_INT, peer, 1, &theirs_is_cancelled, 1, MPI_INT, peer, 1,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (theirs_is_cancelled) MPI_Cancel(&receive);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    CHECK(theirs_is_cancelled || has_pattern(in, size, peer));
    MPI_Barrier(MPI_COMM_WORLD);
    free(in);
  }
  free(out);
}

int main(int argc, char** argv) {
  const struct {
    const char* name;
    void (*run)(int peer, int size);
  } tests[] = {{"lower-bound", test_lower_bound},
               {"matched-ssend", test_matched_ssend},
               {"cancel", test_cancelled_send}};
  MPI_Init(&argc, &argv);
  for (int i = 0; i < LENGTH(tests); i++) {
    if (argc > 1 && strcmp(argv[1], tests[i].name) != 0) continue;
    for (int j = 0; j < LENGTH(kSizes); j++) {
      tests[i].run(near_rank(), kSizes[j]);
      tests[i].run(far_rank(), kSizes[j]);
    }
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (my_rank() == 0) puts("passed: messages");
  MPI_Finalize();
  return 0;
}
