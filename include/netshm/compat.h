/* Constants that netshm understands on every libfabric, and that older headers lack. */
#ifndef NETSHM_COMPAT_H
#define NETSHM_COMPAT_H

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>

#define NETSHM_HEADERS_BEFORE(major, minor) \
  (FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) < FI_VERSION(major, minor))

#if NETSHM_HEADERS_BEFORE(1, 18)
#define FI_OPT_CUDA_API_PERMITTED 10 /* bool */
#endif

#if NETSHM_HEADERS_BEFORE(1, 21)
#define FI_OPT_SHARED_MEMORY_PERMITTED 11 /* bool */
#endif

#if NETSHM_HEADERS_BEFORE(1, 22)
#define FI_OPT_MAX_MSG_SIZE 12 /* size_t, as are all below */
#define FI_OPT_MAX_TAGGED_SIZE 13
#define FI_OPT_MAX_RMA_SIZE 14
#define FI_OPT_MAX_ATOMIC_SIZE 15
#define FI_OPT_INJECT_MSG_SIZE 16
#define FI_OPT_INJECT_TAGGED_SIZE 17
#define FI_OPT_INJECT_RMA_SIZE 18
#define FI_OPT_INJECT_ATOMIC_SIZE 19
#endif

#ifndef FI_TAGGED_DIRECTED_RECV
#define FI_TAGGED_DIRECTED_RECV (1ULL << 45) /* a capability */
#endif

#endif /* NETSHM_COMPAT_H */
