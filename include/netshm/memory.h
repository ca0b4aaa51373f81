/* Memory that local peers can map. Once it is registered, their RMA and atomics on it are loads,
 * stores and atomic instructions:
 *
 *   struct netshm_ops_memory* ops;
 *   void* heap;
 *   fi_open_ops(&domain->fid, NETSHM_OPS_MEMORY, 0, (void**)&ops, NULL);
 *   ops->allocate(&domain->fid, size, &heap);
 *   fi_mr_reg(domain, heap, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &mr, NULL);
 */
#ifndef NETSHM_MEMORY_H
#define NETSHM_MEMORY_H

#include <rdma/fabric.h>
#include <stddef.h>

#define NETSHM_OPS_MEMORY "netshm_memory"

/* Both calls are thread-safe, and return 0 or a negative fabric errno. */
struct netshm_ops_memory {
  size_t size;
  /* Zeroed, and aligned to a page. Each allocation holds a descriptor, so make few and large ones.
   * A forked child does not have the memory, and the domain does not close until it is released.
   * As with malloc, the pages are the allocator's: do not unmap, replace or discard them. */
  int (*allocate)(struct fid* domain, size_t size, void** memory);
  /* Takes what `allocate` gave, or NULL. Close the regions in it first. */
  int (*release)(struct fid* domain, void* memory);
};

#endif /* NETSHM_MEMORY_H */
