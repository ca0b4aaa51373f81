/* Both ways to create a group. Threads stand in for the processes of a job. */
#include <netshm/collective.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "support.h"

enum { RANKS = 4 };

static pthread_barrier_t meeting;

/* A launcher provides this, through PMI or MPI_Allgather. */
static int allgather(const void* mine, void* all, size_t size, void* rank) {
  static const void* offered[RANKS];
  offered[*(size_t*)rank] = mine;
  pthread_barrier_wait(&meeting);
  for (size_t i = 0; i < RANKS; ++i) memcpy((char*)all + i * size, offered[i], size);
  pthread_barrier_wait(&meeting);
  return 0;
}

static uint64_t sum_over(struct fid_mc* group, struct fid_ep* ep, struct fid_cq* cq, uint64_t own,
                         uint64_t flags) {
  uint64_t sum = 0;
  CHECK(fi_allreduce(ep, &own, 1, NULL, &sum, NULL, fi_mc_addr(group), FI_UINT64, FI_SUM, flags,
                     NULL));
  await_completions(cq, 1);
  return sum;
}

static void* run_rank(void* argument) {
  const size_t rank = *(size_t*)argument;
  struct fi_info* hints = make_hints("net;shm");
  hints->caps |= FI_COLLECTIVE;
  struct domain domain = open_domain(hints, 0);
  struct fid_cq* cq = open_cq(&domain, FI_WAIT_NONE);
  struct fid_ep* ep = open_endpoint(&domain, cq);
  CHECK(fi_enable(ep));
  struct netshm_ops_collective* ops;
  CHECK(fi_open_ops(&ep->fid, NETSHM_OPS_COLLECTIVE, 0, (void**)&ops, NULL));

  /* Collective: nobody knows an address yet. The call fills the AV, and `addresses`. */
  fi_addr_t addresses[RANKS];
  const struct netshm_group_attr all = {.size = RANKS,
                                        .rank = rank,
                                        .members = addresses,
                                        .allgather = allgather,
                                        .allgather_context = argument};
  struct fid_mc* world;
  CHECK(ops->create_group(&ep->fid, &all, &world, NULL));

  /* Local: the addresses are known, so the even and the odd ranks pair up without a word. */
  fi_addr_t two[] = {addresses[rank % 2], addresses[rank % 2 + 2]};
  const struct netshm_group_attr same_parity = {
      .id = 1, .size = 2, .rank = rank / 2, .members = two};
  struct fid_mc* pair;
  CHECK(ops->create_group(&ep->fid, &same_parity, &pair, NULL));

  EXPECT(sum_over(pair, ep, cq, rank, 0) == (rank % 2 == 0 ? 0 + 2 : 1 + 3));
  EXPECT(sum_over(world, ep, cq, rank, NETSHM_SYNC_EXIT) == 0 + 1 + 2 + 3);
  printf("rank %zu has both sums\n", rank);

  CHECK(fi_close(&pair->fid));
  CHECK(fi_close(&world->fid));
  CHECK(fi_close(&ep->fid));
  CHECK(fi_close(&cq->fid));
  close_domain(&domain);
  return NULL;
}

int main(void) {
  pthread_t threads[RANKS];
  size_t ranks[RANKS];
  CHECK(-pthread_barrier_init(&meeting, NULL, RANKS));
  for (size_t i = 0; i < RANKS; ++i) {
    ranks[i] = i;
    CHECK(-pthread_create(&threads[i], NULL, run_rank, &ranks[i]));
  }
  for (size_t i = 0; i < RANKS; ++i) CHECK(-pthread_join(threads[i], NULL));
  return 0;
}
