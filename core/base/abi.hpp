// libfabric's interface as of 2.6, on any headers from 1.17: what older headers lack or newer ones
// deprecate. Constants that applications need too are in <netshm/compat.h>.
#pragma once

#include <netshm/compat.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include <cstdint>

namespace netshm::abi {

constexpr uint32_t kNewestApi = FI_VERSION(2, 6);

// Of two providers with one name, libfabric keeps that with the higher version. Its built-in ones
// have 100 times libfabric's own major version.
constexpr uint32_t kProviderVersion = FI_VERSION(1000, 1);

constexpr int kMrBasic = 1;
constexpr int kMrScalable = 2;
constexpr int kProgressControlUnified = 3;
constexpr uint32_t kSockaddrIp = 17;  // either IP version
constexpr unsigned kAtomicDiff = 19;

constexpr uint64_t kMrDmaBuf = 1ULL << 40;         // of fi_mr_regattr
constexpr uint64_t kMrSingleUse = 1ULL << 41;      // of fi_mr_regattr
constexpr uint64_t kFirewallAddress = 1ULL << 42;  // of fi_av_insert
constexpr int kErrorFirewallAddress = 271;         // FI_EFIREWALLADDR

// Flags that libfabric's own providers pass to fi_getinfo.
constexpr uint64_t kCoreProvidersOnly = 1ULL << 59;
constexpr uint64_t kIncludeHidden = 1ULL << 60;

struct AvOps {
  size_t size;
  decltype(fi_ops_av::insert) insert;
  decltype(fi_ops_av::insertsvc) insertsvc;
  decltype(fi_ops_av::insertsym) insertsym;
  decltype(fi_ops_av::remove) remove;
  decltype(fi_ops_av::lookup) lookup;
  decltype(fi_ops_av::straddr) straddr;
  decltype(fi_ops_av::av_set) av_set;
  int (*insert_auth_key)(fid_av*, const void*, size_t, fi_addr_t*, uint64_t);
  int (*lookup_auth_key)(fid_av*, fi_addr_t, void*, size_t*);
  int (*set_user_id)(fid_av*, fi_addr_t, fi_addr_t, uint64_t);
};

/// With FI_MR_DMABUF, fi_mr_attr points to this in place of an iovec.
struct MrDmaBuf {
  int fd;
  uint64_t offset;
  size_t len;
  void* base_addr;
};

/// The last fields of fi_domain_attr. An application's struct has them all only from API 2.5.
struct DomainAttrTail {
  size_t mr_cnt;
  uint32_t tclass;
  size_t max_ep_auth_key;
  uint32_t max_group_id;
  uint64_t max_cntr_value;
  uint64_t max_err_cntr_value;
};

struct CqErrorEntry {
  void* op_context;
  uint64_t flags;
  size_t len;
  void* buf;
  uint64_t data;
  uint64_t tag;
  size_t olen;
  int err;
  int prov_errno;
  void* err_data;
  size_t err_data_size;
  fi_addr_t src_addr;  // an application's struct has this field only from API 1.20
};

}  // namespace netshm::abi
