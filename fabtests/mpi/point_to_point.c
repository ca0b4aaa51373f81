/* Every test here is symmetric: a rank and its peer both send and both receive. */
#include <stdlib.h>
#include <string.h>

#include "check.h"

/* Empty, inline, on both sides of each inject size, eager and rendezvous. */
static const int kSizes[] = {0, 1, 64, 4096, 4097, 8192, 8193, 40000, kLargest};
enum { kSizeCount = LENGTH(kSizes), kMeetTag = 1000 };

typedef int (*BlockingSend)(const void*, int, MPI_Datatype, int, int, MPI_Comm);
typedef int (*StartedSend)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);

/* One message of each size, tagged with its index. */
typedef struct {
  char* bytes[kSizeCount];
  MPI_Request requests[kSizeCount];
} Batch;

static int seed_of(int sender, int tag) { return sender * kSizeCount + tag; }

/* Returns once the peer has come here too, and so after all that it sent before has been sent. */
static void meet(int peer) {
  MPI_Sendrecv(NULL, 0, MPI_BYTE, peer, kMeetTag, NULL, 0, MPI_BYTE, peer, kMeetTag, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
}

static Batch start_sends(int peer, StartedSend send) {
  Batch batch;
  for (int tag = 0; tag < kSizeCount; tag++) {
    batch.bytes[tag] = patterned(kSizes[tag], seed_of(my_rank(), tag));
    send(batch.bytes[tag], kSizes[tag], MPI_BYTE, peer, tag, MPI_COMM_WORLD, &batch.requests[tag]);
  }
  return batch;
}

static void finish_sends(Batch* batch) {
  for (int tag = 0; tag < kSizeCount; tag++) {
    MPI_Wait(&batch->requests[tag], MPI_STATUS_IGNORE);
    free(batch->bytes[tag]);
  }
}

static Batch start_receives(int peer) {
  Batch batch;
  for (int tag = 0; tag < kSizeCount; tag++) {
    batch.bytes[tag] = blank(kSizes[tag]);
    MPI_Irecv(batch.bytes[tag], kSizes[tag], MPI_BYTE, peer, tag, MPI_COMM_WORLD,
              &batch.requests[tag]);
  }
  return batch;
}

static void check_and_free(char* bytes, const MPI_Status* status, int peer, int tag) {
  check_status(status, peer, tag, kSizes[tag]);
  CHECK(has_pattern(bytes, kSizes[tag], seed_of(peer, tag)));
  free(bytes);
}

static void finish_receives(Batch* batch, int peer) {
  for (int tag = 0; tag < kSizeCount; tag++) {
    MPI_Status status;
    MPI_Wait(&batch->requests[tag], &status);
    check_and_free(batch->bytes[tag], &status, peer, tag);
  }
}

static void test_send_mode(int peer, BlockingSend blocking, StartedSend started) {
  Batch in = start_receives(peer);
  meet(peer); /* the ready mode needs the receive to be there */
  for (int tag = 0; tag < kSizeCount; tag++) {
    char* out = patterned(kSizes[tag], seed_of(my_rank(), tag));
    blocking(out, kSizes[tag], MPI_BYTE, peer, tag, MPI_COMM_WORLD);
    free(out);
  }
  finish_receives(&in, peer);

  in = start_receives(peer);
  meet(peer);
  Batch out = start_sends(peer, started);
  finish_receives(&in, peer);
  finish_sends(&out);
}

static void test_send_modes(int peer) {
  test_send_mode(peer, MPI_Send, MPI_Isend);
  test_send_mode(peer, MPI_Ssend, MPI_Issend);
  test_send_mode(peer, MPI_Rsend, MPI_Irsend);

  int room = 2 * kSizeCount * (kLargest + MPI_BSEND_OVERHEAD);
  char* attached = blank(room);
  MPI_Buffer_attach(attached, room);
  test_send_mode(peer, MPI_Bsend, MPI_Ibsend);
  MPI_Buffer_detach(&attached, &room);
  free(attached);
}

static void test_persistent_sends(int peer) {
  Batch out = start_sends(peer, MPI_Send_init);
  for (int round = 0; round < 2; round++) {
    Batch in = start_receives(peer);
    MPI_Status statuses[kSizeCount];
    MPI_Startall(kSizeCount, out.requests);
    finish_receives(&in, peer);
    MPI_Waitall(kSizeCount, out.requests, statuses);
  }
  for (int tag = 0; tag < kSizeCount; tag++) MPI_Request_free(&out.requests[tag]);
  finish_sends(&out);
}

static void test_synchronous_sends_wait_for_their_receives(int peer) {
  Batch out = start_sends(peer, MPI_Issend);
  meet(peer);
  for (int tag = 0; tag < kSizeCount; tag++) {
    int done;
    MPI_Test(&out.requests[tag], &done, MPI_STATUS_IGNORE);
    CHECK(!done);
  }
  meet(peer);
  Batch in = start_receives(peer);
  finish_receives(&in, peer);
  finish_sends(&out);
}

static void test_probe(int peer) {
  Batch out = start_sends(peer, MPI_Isend);
  MPI_Status status;
  for (int tag = kSizeCount - 1; tag >= 0; tag--) {
    MPI_Probe(peer, tag, MPI_COMM_WORLD, &status);
    check_status(&status, peer, tag, kSizes[tag]);
    char* in = blank(kSizes[tag]);
    MPI_Recv(in, kSizes[tag], MPI_BYTE, peer, tag, MPI_COMM_WORLD, &status);
    check_and_free(in, &status, peer, tag);
  }
  int found;
  MPI_Iprobe(peer, 0, MPI_COMM_WORLD, &found, &status);
  CHECK(!found);
  finish_sends(&out);
  meet(peer);
}

static void test_matched_probe(int peer) {
  Batch out = start_sends(peer, MPI_Isend);
  MPI_Message messages[kSizeCount];
  MPI_Status status;
  for (int tag = 0; tag < kSizeCount; tag++) {
    int found;
    MPI_Mprobe(peer, MPI_ANY_TAG, MPI_COMM_WORLD, &messages[tag], &status);
    check_status(&status, peer, tag, kSizes[tag]);
    MPI_Iprobe(peer, tag, MPI_COMM_WORLD, &found, &status);
    CHECK(!found); /* a matched message is out of everybody else's reach */
  }
  for (int tag = kSizeCount - 1; tag >= 0; tag--) {
    char* in = blank(kSizes[tag]);
    MPI_Mrecv(in, kSizes[tag], MPI_BYTE, &messages[tag], &status);
    check_and_free(in, &status, peer, tag);
  }
  finish_sends(&out);
  meet(peer);
}

static void test_cancel(int peer) {
  Batch cancelled = start_receives(peer);
  for (int tag = 0; tag < kSizeCount; tag++) {
    MPI_Status status;
    int was_cancelled;
    MPI_Cancel(&cancelled.requests[tag]);
    MPI_Wait(&cancelled.requests[tag], &status);
    MPI_Test_cancelled(&status, &was_cancelled);
    CHECK(was_cancelled);
    free(cancelled.bytes[tag]);
  }
  test_send_mode(peer, MPI_Send, MPI_Isend); /* later receives get the messages */
}

/* With or without netshm, Open MPI's ob1 fetches a long message whole into a receive that is too
 * short, and misses a truncation of what a rank sends to itself. */
static bool is_ob1(void) {
#ifdef OPEN_MPI
  const char* pml = getenv("OMPI_MCA_pml");
  return pml != NULL && strcmp(pml, "ob1") == 0;
#else
  return false;
#endif
}

static void test_truncation(int peer, int size, bool expected) {
  const int room = size / 2;
  char* out = patterned(size, my_rank());
  char* in = blank(size);
  MPI_Request send;
  MPI_Request receive;
  if (expected) MPI_Irecv(in, room, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &receive);
  meet(peer);
  MPI_Isend(out, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &send);
  meet(peer);

  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  if (!expected) MPI_Irecv(in, room, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &receive);
  int error_class;
  MPI_Error_class(MPI_Wait(&receive, MPI_STATUS_IGNORE), &error_class);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  CHECK(error_class == MPI_ERR_TRUNCATE);
  const bool may_overrun = is_ob1() && size > 4000;
  for (int i = room; i < size && !may_overrun; i++) CHECK(in[i] == 0);

  MPI_Wait(&send, MPI_STATUS_IGNORE);
  free(in);
  free(out);
}

static void test_strided_datatype(int peer) {
  enum { kBlocks = 3000, kBlock = 24, kSize = kBlocks * kBlock };
  MPI_Datatype strided;
  MPI_Type_vector(kBlocks, kBlock, 2 * kBlock, MPI_BYTE, &strided);
  MPI_Type_commit(&strided);
  char* out = patterned(kSize, my_rank());
  char* spread = blank(2 * kSize);
  char* back = blank(kSize);
  MPI_Sendrecv(out, kSize, MPI_BYTE, peer, 0, spread, 1, strided, peer, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  MPI_Sendrecv(spread, 1, strided, peer, 0, back, kSize, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  CHECK(has_pattern(back, kSize, my_rank()));
  free(back);
  free(spread);
  free(out);
  MPI_Type_free(&strided);
}

void test_point_to_point(int peer) {
  test_send_modes(peer);
  test_persistent_sends(peer);
  test_synchronous_sends_wait_for_their_receives(peer);
  test_probe(peer);
  test_matched_probe(peer);
  test_cancel(peer);
  test_strided_datatype(peer);
  if (peer == my_rank() && is_ob1()) return;
  const int truncated_sizes[] = {64, 6000, kLargest};
  for (int i = 0; i < LENGTH(truncated_sizes); i++) {
    test_truncation(peer, truncated_sizes[i], true);
    test_truncation(peer, truncated_sizes[i], false);
  }
}

/* All are posted before any can complete: first the receives, and then the sends. */
void test_many_requests(int peer) {
  enum { kMany = 200000 };
  MPI_Request* requests = malloc(kMany * sizeof(MPI_Request));
  int* numbers = calloc(kMany, sizeof *numbers);
  const bool receives = my_rank() < peer;
  for (int round = 0; round < 2; round++) {
    const bool posts_first = receives == (round == 0);
    if (!posts_first) MPI_Recv(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < kMany; i++) {
      numbers[i] = receives ? -1 : i;
      receives ? MPI_Irecv(&numbers[i], 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &requests[i])
               : MPI_Isend(&numbers[i], 1, MPI_INT, peer, 0, MPI_COMM_WORLD, &requests[i]);
    }
    if (posts_first) MPI_Send(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
    for (int i = 0; i < kMany; i++) {
      MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
      CHECK(numbers[i] == i);
    }
  }
  free(numbers);
  free(requests);
}

/* Wildcard receives take messages from both paths, and each sender's in the order of sending. */
void test_wildcards(void) {
  Batch out[kRanks];
  for (int peer = 0; peer < kRanks; peer++) out[peer] = start_sends(peer, MPI_Isend);
  int next_tag[kRanks] = {0};
  for (int i = 0; i < kRanks * kSizeCount; i++) {
    MPI_Status status;
    char* in = blank(kLargest);
    MPI_Recv(in, kLargest, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    const int source = status.MPI_SOURCE;
    CHECK(source >= 0 && source < kRanks && next_tag[source] < kSizeCount);
    check_and_free(in, &status, source, next_tag[source]++);
  }
  for (int peer = 0; peer < kRanks; peer++) finish_sends(&out[peer]);
}
