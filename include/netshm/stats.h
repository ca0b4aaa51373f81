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
  uint64_t mapped_accesses; /* of tx_messages, the loads and stores in mapped regions */
  uint64_t tcp_tx_bytes;    /* sent over TCP and not in datagrams, with the messages' headers */
  uint64_t tcp_rx_bytes;
  uint64_t tcp_links;      /* open TCP connections to peers */
  uint64_t tcp_only_peers; /* of `peers`, those to which everything goes over TCP */
  uint64_t reserved[3];
};

struct netshm_stats {
  struct netshm_path_stats net;
  struct netshm_path_stats shm;
  uint64_t unexpected_messages; /* waiting for a receive now */
  uint64_t unexpected_bytes;
  uint64_t pending_sends; /* sends, RMA and atomics that have not completed */
  uint64_t posted_receives;
  uint64_t unexpected_total; /* all messages that have come before their receives */
};

/* One interface or port under `net`; see FI_NET_RAILS. Bytes include messages' headers. */
struct netshm_rail_stats {
  char name[64];
  uint64_t tx_bytes;
  uint64_t rx_bytes;
  uint64_t retransmissions; /* datagrams */
  uint64_t rtt_ns;          /* mean over `peers_up`; 0 if there is none */
  uint64_t peers_up;        /* connections that send over it */
  uint64_t peers_down;      /* connections that have left it, or have had no answer on it yet */
  uint64_t failovers;       /* how often a connection has left it */
  uint64_t tcp_tx_bytes;    /* of tx_bytes, those over TCP */
  uint64_t tcp_rx_bytes;
};

struct netshm_ops_stats {
  size_t size;
  /* Fills the first `size` bytes of `stats`. Returns 0 or a negative fabric errno. */
  int (*read)(struct fid* ep, struct netshm_stats* stats, size_t size);
  /* Writes a text on each peer (its path, and why a local one is not on shared memory) and on each
   * pending operation. Like snprintf, it returns the length of the whole text. */
  ssize_t (*describe)(struct fid* ep, char* text, size_t size);
  /* Fills the first `size` bytes of `stats` for the rail `index`, from 0 on. Returns 0, -FI_ENOENT
   * beyond the last rail, or another negative fabric errno. Call it only if `size` above covers it.
   */
  int (*read_rail)(struct fid* ep, size_t index, struct netshm_rail_stats* stats, size_t size);
};

#endif /* NETSHM_STATS_H */
