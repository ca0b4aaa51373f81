/* One endpoint gives up shared memory, and another of the same domain keeps it. */
#include <inttypes.h>
#include <stdio.h>

#include "support.h"

static struct netshm_stats send_to_self(struct domain* domain, bool permitted) {
  struct fid_cq* cq = open_cq(domain, FI_WAIT_NONE);
  struct fid_ep* ep = open_endpoint(domain, cq);
  /* Only before fi_enable. netshm/compat.h has the constant where libfabric's headers lack it. */
  CHECK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &permitted,
                  sizeof permitted));
  CHECK(fi_enable(ep));

  const char out[] = "which way did this go?";
  char in[sizeof out];
  CHECK(fi_recv(ep, in, sizeof in, NULL, FI_ADDR_UNSPEC, NULL));
  CHECK(fi_send(ep, out, sizeof out, NULL, address_of(domain, ep), NULL));
  await_completions(cq, 2);

  struct netshm_ops_stats* ops;
  struct netshm_stats stats;
  CHECK(fi_open_ops(&ep->fid, NETSHM_OPS_STATS, 0, (void**)&ops, NULL));
  CHECK(ops->read(&ep->fid, &stats, sizeof stats));
  printf("shared memory %s: %" PRIu64 " bytes over the NIC, %" PRIu64 " over shared memory\n",
         permitted ? "permitted" : "forbidden", stats.net.tx_bytes, stats.shm.tx_bytes);

  CHECK(fi_close(&ep->fid));
  CHECK(fi_close(&cq->fid));
  return stats;
}

int main(void) {
  struct domain domain = open_domain(make_hints("net;shm"), 0);
  const struct netshm_stats without = send_to_self(&domain, false);
  const struct netshm_stats with = send_to_self(&domain, true);
  EXPECT(without.net.tx_bytes > 0 && without.shm.tx_bytes == 0);
  EXPECT(with.net.tx_bytes == 0 && with.shm.tx_bytes > 0);
  close_domain(&domain);
  return 0;
}
