// NCCL's OFI plugin in its protocol of sends and receives, with buffers in host memory.
#include "tools/doctor/replay/rank.hpp"

namespace netshm::tool::replay {
namespace {

Query query_of_nccl(uint32_t version, bool device_memory) {
  Query query{version,
              "",
              kBasicRegistration | FI_MR_LOCAL | FI_MR_ENDPOINT,
              {NETSHM_DEMAND(caps |= FI_MSG | FI_TAGGED),
               NETSHM_DEMAND(caps |= FI_LOCAL_COMM | FI_REMOTE_COMM),
               NETSHM_DEMAND(tx_attr->msg_order = FI_ORDER_SAS),
               NETSHM_DEMAND(rx_attr->msg_order = FI_ORDER_SAS),
               NETSHM_DEMAND(domain_attr->threading = FI_THREAD_SAFE)}};
  if (device_memory) {
    query.mr_mode |= FI_MR_HMEM;
    query.demands.push_back(NETSHM_DEMAND(caps |= FI_HMEM | FI_RMA | FI_READ));
  }
  return query;
}

/// It asks for device memory in ever older API versions, and at last does without.
fi_info& choose_nccl_entry(Rank& rank) {
  for (const uint32_t version : {FI_VERSION(1, 20), FI_VERSION(1, 18), FI_VERSION(1, 6)}) {
    if (fi_info* entry = rank.try_entry(query_of_nccl(version, true))) return *entry;
  }
  return rank.find_entry(query_of_nccl(FI_VERSION(1, 6), false));
}

/// The plugin gives up GPUDirect if the provider needs CUDA's calls, and stops at any other error.
void forbid_cuda_calls(fid_ep* ep) {
  const bool no = false;
  const int result =
      fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_CUDA_API_PERMITTED, &no, sizeof no);
  if (result == -FI_EOPNOTSUPP || result == -FI_ENOPROTOOPT) return;
  check(result, "fi_setopt of FI_OPT_CUDA_API_PERMITTED");
}

}  // namespace

void nccl_plugin(Rank& rank) {
  constexpr size_t kLongestAddress = 56;
  fi_info& entry = choose_nccl_entry(rank);
  rank.open_domain(entry);
  fid_ep* ep = rank.open_endpoint(entry);
  fid_cq* cq = rank.open_cq({.format = FI_CQ_FORMAT_TAGGED});
  fid_av* av = rank.open_av({});
  NETSHM_CALL(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
  NETSHM_CALL(fi_ep_bind(ep, &av->fid, 0));
  const bool no = false;  // NCCL has its own way within a host
  NETSHM_CALL(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_SHARED_MEMORY_PERMITTED, &no, sizeof no));
  if (entry.caps & FI_HMEM) forbid_cuda_calls(ep);
  NETSHM_CALL(fi_enable(ep));
  const fi_addr_t other = rank.insert_other(ep, av, kLongestAddress);

  const Window in = rank.open_window(kBulkSize, FI_SEND | FI_RECV, 0);
  const Buffer out = rank.payload(kBulkSize);
  void* const start = in.local.data();
  NETSHM_POST(rank,
              fi_trecv(ep, start, kBulkSize, fi_mr_desc(in.region), FI_ADDR_UNSPEC, 7, 0, start));
  NETSHM_POST(rank, fi_tsend(ep, out.data(), out.size(), nullptr, other, 7, out.data()));
  rank.await(cq, out.data());
  rank.await(cq, start);
  rank.expect_others_payload(in.local);
  rank.barrier();
  rank.close({&in.region->fid, &ep->fid, &av->fid, &cq->fid, &rank.domain->fid, &rank.fabric->fid});
}

}  // namespace netshm::tool::replay
