/* Extensions to fi_collective(3), on the entries net and net;shm:
 *
 *   struct netshm_ops_collective* ops;
 *   fi_open_ops(&ep->fid, NETSHM_OPS_COLLECTIVE, 0, (void**)&ops, NULL);
 *   ops->create_group(&ep->fid, &attr, &group, NULL);
 *   fi_allreduce(ep, ..., fi_mc_addr(group), FI_DOUBLE, FI_SUM, NETSHM_SYNC_EXIT, context);
 */
#ifndef NETSHM_COLLECTIVE_H
#define NETSHM_COLLECTIVE_H

#include <rdma/fabric.h>
#include <rdma/fi_collective.h>
#include <stddef.h>
#include <stdint.h>

/* Flags of one operation, the same on every member. With neither, a member's buffers are in use
 * from its own call on, and it completes when its own part is done. */

/* No buffer is read or written until all members have made the call. */
#define NETSHM_SYNC_ENTRY (1ULL << 61)
/* No member completes until all are ready to. */
#define NETSHM_SYNC_EXIT (1ULL << 62)

#define NETSHM_OPS_COLLECTIVE "netshm_collective"

/* Puts the `size` bytes at `mine` of each member into `all`, by rank, as MPI_Allgather does.
 * Returns 0 or a negative fabric errno. */
typedef int (*netshm_allgather_fn)(const void* mine, void* all, size_t size, void* context);

struct netshm_group_attr {
  /* The same on every member. It tells open local groups with the same members apart, and may be
   * used again after a close. */
  uint64_t id;
  /* The number of members, and the caller's place among them. */
  size_t size;
  size_t rank;
  /* Their addresses in the endpoint's AV, by rank. A local group reads them. A collective one
   * writes them, unless this is NULL. */
  fi_addr_t* members;
  /* Optional, and for a local group only: a number for each member, equal for those that share
   * memory. Every member gives the same. If NULL, members with one IP address form a node. */
  const uint64_t* nodes;
  /* NULL for a local group. Otherwise it is called once, and may call libfabric. */
  netshm_allgather_fn allgather;
  void* allgather_context;
};

struct netshm_ops_collective {
  size_t size;
  /* Makes a group on an enabled endpoint. It can be used at once: there is no event, and no event
   * queue is needed. Close it with fi_close. Returns 0 or a negative fabric errno. */
  int (*create_group)(struct fid* ep, const struct netshm_group_attr* attr, struct fid_mc** group,
                      void* context);
};

#endif /* NETSHM_COLLECTIVE_H */
