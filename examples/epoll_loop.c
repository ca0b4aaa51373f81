/* An event loop that sleeps in epoll until a message comes, by either path. */
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "support.h"

enum { kMessages = 5 };

struct sender {
  struct fid_cq* cq;
  struct fid_ep* ep;
  fi_addr_t to;
};

static void* send_slowly(void* argument) {
  const struct sender* sender = argument;
  for (int number = 0; number < kMessages; number++) {
    usleep(20000);
    CHECK(fi_send(sender->ep, &number, sizeof number, NULL, sender->to, NULL));
    await_completions(sender->cq, 1);
  }
  return NULL;
}

static void receive_all(struct domain* domain, struct fid_ep* ep, struct fid_cq* cq) {
  int descriptor;
  CHECK(fi_control(&cq->fid, FI_GETWAIT, &descriptor));
  const int epoll = epoll_create1(EPOLL_CLOEXEC);
  struct epoll_event event = {.events = EPOLLIN};
  EXPECT(epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event) == 0);

  for (int expected = 0; expected < kMessages; expected++) {
    int number;
    int sleeps = 0;
    CHECK(fi_recv(ep, &number, sizeof number, NULL, FI_ADDR_UNSPEC, NULL));
    struct fi_cq_entry entry;
    ssize_t result;
    /* The descriptor also wakes for the provider's own work, so a read may still find nothing. */
    while ((result = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN) {
      /* Sleep only when fi_trywait allows it: that call arms the descriptor. */
      struct fid* waited = &cq->fid;
      if (fi_trywait(domain->fabric, &waited, 1) != FI_SUCCESS) continue;
      epoll_wait(epoll, &event, 1, -1);
      sleeps++;
    }
    CHECK(result);
    EXPECT(number == expected);
    printf("message %d came after %d sleep(s)\n", number, sleeps);
  }
  close(epoll);
}

int main(void) {
  struct fi_info* hints = make_hints("net;shm");
  hints->domain_attr->threading = FI_THREAD_COMPLETION; /* each thread has a CQ of its own */
  struct domain domain = open_domain(hints, 0);

  struct fid_cq* cq = open_cq(&domain, FI_WAIT_FD);
  struct fid_ep* ep = open_endpoint(&domain, cq);
  CHECK(fi_enable(ep));

  struct sender sender = {.cq = open_cq(&domain, FI_WAIT_NONE), .to = address_of(&domain, ep)};
  sender.ep = open_endpoint(&domain, sender.cq);
  CHECK(fi_enable(sender.ep));

  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, send_slowly, &sender) == 0);
  receive_all(&domain, ep, cq);
  pthread_join(thread, NULL);

  CHECK(fi_close(&sender.ep->fid));
  CHECK(fi_close(&sender.cq->fid));
  CHECK(fi_close(&ep->fid));
  CHECK(fi_close(&cq->fid));
  close_domain(&domain);
  return 0;
}
