/* Statistics of one endpoint or context:
 *
 *   struct netshm_ops_stats* ops;
 *   struct netshm_stats stats;
 *   fi_open_ops(&ep->fid, NETSHM_OPS_STATS, 0, (void**)&ops, NULL);
 *   ops->read(&ep->fid, &stats, sizeof stats);
 *
 * The structures only ever grow at their ends.
 */
#ifndef NETSHM_STATS_H
#define NETSHM_STATS_H

#include <rdma/fabric.h>
#include <stddef.h>
#include <stdint.h>

#define NETSHM_OPS_STATS "netshm_stats"

/* Messages count sends, RMA and atomics alike; bytes count their payload. */
struct netshm_path_stats {
  uint64_t tx_messages;
  uint64_t tx_bytes;
  uint64_t rx_messages;
  uint64_t rx_bytes;
  uint64_t direct_bytes;    /* fetched in a single copy: between processes, or by RDMA read */
  uint64_t retransmissions; /* datagrams; 0 for shared memory */
  uint64_t rtt_ns;          /* mean over the peers of the smoothed round trip; 0 if unknown */
  uint64_t peers;           /* open channels */
  uint64_t reserved[8];
};

struct netshm_stats {
  struct netshm_path_stats net;
  struct netshm_path_stats shm;
  uint64_t unexpected_messages; /* waiting for a receive now */
  uint64_t unexpected_bytes;
  uint64_t pending_sends; /* sends, RMA and atomics that have not completed */
  uint64_t posted_receives;
};

struct netshm_ops_stats {
  size_t size;
  /* Fills the first `size` bytes of `stats`. Returns 0 or a negative fabric errno. */
  int (*read)(struct fid* ep, struct netshm_stats* stats, size_t size);
  /* Writes a text on each peer (its path, and why a local one is not on shared memory) and on each
   * pending operation. Like snprintf, it returns the length of the whole text. */
  ssize_t (*describe)(struct fid* ep, char* text, size_t size);
};

#endif /* NETSHM_STATS_H */
