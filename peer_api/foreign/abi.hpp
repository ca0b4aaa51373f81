// The structures of fi_peer(3) as libfabric has had them since 2.3. Older headers lack them, or
// have other layouts under the same names.
#pragma once

#include <sys/uio.h>

#include <cstddef>

#include "core/base/abi.hpp"

namespace netshm::foreign {

/// An owner is part of the running libfabric, so the version of that decides its layouts.
inline bool owners_speak_our_layout() { return fi_version() >= FI_VERSION(2, 3); }

/// What an owner passes as the context of the call that opens our side.
template <class Lent>
struct Context {
  size_t size;
  Lent* lent;
};

struct Cq;
struct CqOps {
  size_t size;
  ssize_t (*write)(Cq* cq, void* context, uint64_t flags, size_t size, void* buffer, uint64_t data,
                   uint64_t tag, fi_addr_t source);
  ssize_t (*write_error)(Cq* cq, const abi::CqErrorEntry* entry);
};
struct Cq {
  fid handle;
  CqOps* ops;
};

struct Cntr;
struct CntrOps {
  size_t size;
  void (*count)(Cntr* counter);
  void (*count_error)(Cntr* counter);
};
struct Cntr {
  fid handle;
  CntrOps* ops;
};

struct Srx;
struct RxEntry {
  Srx* srx;
  fi_addr_t source;
  size_t size;
  uint64_t tag;
  uint64_t cq_data;
  uint64_t flags;
  void* context;
  size_t count;
  void** descriptors;
  void* peer_context;
  void* owner_context;
  iovec* buffers;
};
struct MatchAttr {
  fi_addr_t source;
  size_t size;
  uint64_t tag;
};
/// In each pair, the first is for untagged messages and the second for tagged ones.
struct SrxOwnerOps {
  size_t size;
  int (*get[2])(Srx* srx, MatchAttr* attr, RxEntry** entry);
  int (*queue[2])(RxEntry* entry);
  void (*for_each_unknown_source)(Srx* srx, fi_addr_t (*source_of)(RxEntry*));
  void (*free_entry)(RxEntry* entry);
};
struct SrxPeerOps {
  size_t size;
  int (*start[2])(RxEntry* entry);
  int (*discard[2])(RxEntry* entry);
};
struct Srx {
  fid_ep handle;
  SrxOwnerOps* owner_ops;
  SrxPeerOps* peer_ops;
};

}  // namespace netshm::foreign

#if !NETSHM_HEADERS_BEFORE(2, 3) && __has_include(<rdma/providers/fi_peer.h>)
#include <rdma/providers/fi_peer.h>

namespace netshm::foreign {
static_assert(sizeof(abi::CqErrorEntry) == sizeof(fi_cq_err_entry));
static_assert(sizeof(Cq) == sizeof(fid_peer_cq) && sizeof(CqOps) == sizeof(fi_ops_cq_owner));
static_assert(sizeof(Cntr) == sizeof(fid_peer_cntr) &&
              sizeof(CntrOps) == sizeof(fi_ops_cntr_owner));
static_assert(sizeof(MatchAttr) == sizeof(fi_peer_match_attr));
static_assert(sizeof(RxEntry) == sizeof(fi_peer_rx_entry));
static_assert(offsetof(RxEntry, cq_data) == offsetof(fi_peer_rx_entry, cq_data));
static_assert(offsetof(RxEntry, peer_context) == offsetof(fi_peer_rx_entry, peer_context));
static_assert(offsetof(RxEntry, buffers) == offsetof(fi_peer_rx_entry, iov));
static_assert(offsetof(SrxOwnerOps, free_entry) == offsetof(fi_ops_srx_owner, free_entry));
static_assert(sizeof(SrxPeerOps) == sizeof(fi_ops_srx_peer));
static_assert(offsetof(Srx, peer_ops) == offsetof(fid_peer_srx, peer_ops));
}  // namespace netshm::foreign
#endif
