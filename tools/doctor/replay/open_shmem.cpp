// Sandia OpenSHMEM, as it is built and run by default: one endpoint is the target of all accesses
// and the default context too, and gets that context's counters only after it has been enabled.
#include <cstring>

#include "tools/doctor/replay/rank.hpp"

namespace netshm::tool::replay {

void open_shmem(Rank& rank) {
  constexpr int kTimeout = 10'000;  // OpenSHMEM itself waits for ever
  fi_info& entry = rank.find_entry(
      {FI_VERSION(1, 5),
       "net",
       0,
       {NETSHM_DEMAND(caps |= FI_RMA), NETSHM_DEMAND(caps |= FI_ATOMIC),
        NETSHM_DEMAND(caps |= FI_RMA | FI_RMA_EVENT),
        NETSHM_DEMAND(tx_attr->op_flags = FI_DELIVERY_COMPLETE),
        NETSHM_DEMAND(tx_attr->inject_size = 16), NETSHM_DEMAND(domain_attr->mr_key_size = 1),
        NETSHM_DEMAND(domain_attr->threading = FI_THREAD_DOMAIN),
        NETSHM_DEMAND(domain_attr->data_progress = FI_PROGRESS_AUTO),
        NETSHM_DEMAND(domain_attr->resource_mgmt = FI_RM_ENABLED)}});
  entry.domain_attr->mr_key_size = 0;
  rank.open_domain(entry);
  fid_av* av = rank.open_av({.type = FI_AV_TABLE});
  entry.caps = FI_RMA | FI_ATOMIC | kRemoteAccess | FI_WRITE | FI_READ | FI_RECV | FI_RMA_EVENT;
  entry.ep_attr->tx_ctx_cnt = 0;
  entry.tx_attr->op_flags = 0;
  entry.tx_attr->caps = FI_RMA | FI_ATOMIC;
  entry.rx_attr->caps = entry.caps;
  fid_ep* ep = rank.open_endpoint(entry);
  NETSHM_CALL(fi_ep_bind(ep, &av->fid, 0));
  fid_cq* cq = rank.open_cq({});
  NETSHM_CALL(fi_ep_bind(ep, &cq->fid, FI_SELECTIVE_COMPLETION | FI_TRANSMIT | FI_RECV));
  NETSHM_CALL(fi_enable(ep));
  fid_cntr* arrivals = rank.open_counter();
  const Window heap = rank.open_window(kBulkSize, kRemoteAccess, 1);
  const Window data = rank.open_window(sizeof(uint64_t), kRemoteAccess, 0);
  NETSHM_CALL(fi_mr_bind(heap.region, &arrivals->fid, FI_REMOTE_WRITE));
  NETSHM_CALL(fi_mr_bind(data.region, &arrivals->fid, FI_REMOTE_WRITE));

  fid_stx* stx = nullptr;
  NETSHM_CALL(fi_stx_context(rank.domain, nullptr, &stx, nullptr));
  fid_cntr* puts = rank.open_counter();
  fid_cntr* gets = rank.open_counter();
  NETSHM_CALL(fi_ep_bind(ep, &stx->fid, 0));
  NETSHM_CALL(fi_ep_bind(ep, &puts->fid, FI_WRITE));
  NETSHM_CALL(fi_ep_bind(ep, &gets->fid, FI_READ));
  size_t count = 0;
  NETSHM_CALL(fi_atomicvalid(ep, FI_UINT64, FI_SUM, &count));
  const fi_addr_t other = rank.insert_other(ep, av);

  // shmem_put, shmem_quiet, shmem_atomic_inc; and shmem_wait_until for the other's.
  const Buffer out = rank.payload(kBulkSize);
  const uint64_t one = 1;
  NETSHM_POST(rank, fi_write(ep, out.data(), kBulkSize, nullptr, other, 0, 1, nullptr));
  NETSHM_CALL(fi_cntr_wait(puts, 1, kTimeout));
  NETSHM_POST(rank, fi_inject_atomic(ep, &one, 1, other, 0, 0, FI_UINT64, FI_SUM));
  NETSHM_CALL(fi_cntr_wait(arrivals, 2, kTimeout));
  NETSHM_EXPECT(std::memcmp(data.local.data(), &one, sizeof one) == 0);
  rank.expect_others_payload(heap.local);
  // shmem_get
  const Buffer in = rank.space(kBulkSize);
  NETSHM_POST(rank, fi_read(ep, in.data(), kBulkSize, nullptr, other, 0, 1, nullptr));
  NETSHM_CALL(fi_cntr_wait(gets, 1, kTimeout));
  rank.expect_own_payload(in);
  NETSHM_CALL(fi_cntr_wait(puts, 2, kTimeout));
  rank.barrier();
  rank.close({&stx->fid, &heap.region->fid, &data.region->fid, &ep->fid, &puts->fid, &gets->fid,
              &cq->fid, &arrivals->fid, &av->fid, &rank.domain->fid, &rank.fabric->fid});
}

}  // namespace netshm::tool::replay
