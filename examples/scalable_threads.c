/* Threads share one address and no lock: each has a transmit context, a receive context and a CQ of
 * a scalable endpoint. They pass numbers around a ring. */
#include <pthread.h>
#include <stdio.h>

#include "support.h"

enum { kContextBits = 2, kThreads = 1 << kContextBits, kRounds = 100 };

struct worker {
  int index;
  struct fid_cq* cq;
  struct fid_ep* tx;
  struct fid_ep* rx;
  fi_addr_t next;
  pthread_t thread;
};

static void* work(void* argument) {
  const struct worker* worker = argument;
  const int previous = (worker->index + kThreads - 1) % kThreads;
  for (int round = 0; round < kRounds; round++) {
    const int out = round * kThreads + worker->index;
    int in;
    CHECK(fi_recv(worker->rx, &in, sizeof in, NULL, FI_ADDR_UNSPEC, NULL));
    CHECK(fi_send(worker->tx, &out, sizeof out, NULL, worker->next, NULL));
    await_completions(worker->cq, 2);
    EXPECT(in == round * kThreads + previous);
  }
  printf("thread %d got %d messages from thread %d\n", worker->index, kRounds, previous);
  return NULL;
}

static struct worker open_contexts(struct domain* domain, struct fid_ep* scalable, int index) {
  struct worker worker = {.index = index, .cq = open_cq(domain, FI_WAIT_NONE)};
  CHECK(fi_tx_context(scalable, index, NULL, &worker.tx, NULL));
  CHECK(fi_rx_context(scalable, index, NULL, &worker.rx, NULL));
  CHECK(fi_ep_bind(worker.tx, &worker.cq->fid, FI_TRANSMIT));
  CHECK(fi_ep_bind(worker.rx, &worker.cq->fid, FI_RECV));
  CHECK(fi_enable(worker.tx));
  CHECK(fi_enable(worker.rx));
  return worker;
}

int main(void) {
  struct fi_info* hints = make_hints("net;shm");
  hints->caps |= FI_NAMED_RX_CTX;
  hints->domain_attr->threading = FI_THREAD_COMPLETION;
  hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = kThreads;
  struct domain domain = open_domain(hints, kContextBits);

  struct fid_ep* scalable;
  CHECK(fi_scalable_ep(domain.domain, domain.info, &scalable, NULL));
  CHECK(fi_scalable_ep_bind(scalable, &domain.av->fid, 0));
  struct worker workers[kThreads];
  for (int i = 0; i < kThreads; i++) workers[i] = open_contexts(&domain, scalable, i);
  CHECK(fi_enable(scalable));

  const fi_addr_t self = address_of(&domain, scalable);
  for (int i = 0; i < kThreads; i++) {
    workers[i].next = fi_rx_addr(self, (i + 1) % kThreads, kContextBits);
    EXPECT(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
  }
  for (int i = 0; i < kThreads; i++) pthread_join(workers[i].thread, NULL);

  for (int i = 0; i < kThreads; i++) {
    CHECK(fi_close(&workers[i].tx->fid));
    CHECK(fi_close(&workers[i].rx->fid));
    CHECK(fi_close(&workers[i].cq->fid));
  }
  CHECK(fi_close(&scalable->fid));
  close_domain(&domain);
  return 0;
}
