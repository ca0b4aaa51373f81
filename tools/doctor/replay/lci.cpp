// LCI 2's ofi backend.
#include "tools/doctor/replay/rank.hpp"

namespace netshm::tool::replay {

void lci(Rank& rank) {
  constexpr size_t kPacketSize = 8192;
  constexpr size_t kLongestAddress = 48;
  fi_info& entry = rank.find_entry(
      {FI_VERSION(1, 6),
       "",
       kBasicRegistration | FI_MR_LOCAL | FI_MR_ENDPOINT,
       {NETSHM_DEMAND(caps |= FI_RMA | FI_MSG), NETSHM_DEMAND(tx_attr->inject_size = 64),
        NETSHM_DEMAND(domain_attr->threading = FI_THREAD_SAFE),
        NETSHM_DEMAND(domain_attr->control_progress = FI_PROGRESS_MANUAL),
        NETSHM_DEMAND(domain_attr->data_progress = FI_PROGRESS_MANUAL)}});
  NETSHM_EXPECT(entry.domain_attr->cq_data_size >= 4 && entry.domain_attr->mr_key_size <= 8);
  rank.open_domain(entry);
  entry.tx_attr->size = 64;
  entry.rx_attr->size = 4096;
  fid_ep* ep = rank.open_endpoint(entry);
  fid_cq* cq = rank.open_cq({.size = 65536, .format = FI_CQ_FORMAT_DATA});
  NETSHM_CALL(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
  fid_av* av = rank.open_av({.type = FI_AV_MAP});
  NETSHM_CALL(fi_ep_bind(ep, &av->fid, 0));
  NETSHM_CALL(fi_enable(ep));
  const fi_addr_t other = rank.insert_other(ep, av, kLongestAddress);
  constexpr uint64_t kAccess = FI_RMA | FI_SEND | FI_RECV | FI_READ | FI_WRITE | kRemoteAccess;
  const Window packet = rank.open_window(kPacketSize, kAccess, 0);
  const Window bulk = rank.open_window(kBulkSize, kAccess, 1);

  void* const start = packet.local.data();
  const Buffer out = rank.payload(kBulkSize);
  NETSHM_POST(rank,
              fi_recv(ep, start, kPacketSize, fi_mr_desc(packet.region), FI_ADDR_UNSPEC, start));
  NETSHM_POST(rank,
              fi_senddata(ep, out.data(), kPacketSize, nullptr, 1ULL << 32, other, out.data()));
  rank.await(cq, out.data());
  NETSHM_EXPECT(rank.await(cq, start).data == 1ULL << 32);
  rank.expect_others_payload(packet.local);
  // Its rendezvous ends in a write that the target hears of.
  NETSHM_POST(rank, fi_writedata(ep, out.data(), kBulkSize, nullptr, 9, other, bulk.remote_address,
                                 bulk.remote_key, out.data()));
  rank.await(cq, out.data());
  NETSHM_EXPECT(rank.await(cq, nullptr).data == 9);
  rank.expect_others_payload(bulk.local);
  rank.barrier();
  rank.close({&packet.region->fid, &bulk.region->fid, &ep->fid, &cq->fid, &av->fid,
              &rank.domain->fid, &rank.fabric->fid});
}

}  // namespace netshm::tool::replay
