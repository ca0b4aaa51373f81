// Open MPI. Under `pml cm` its mtl carries messages, and its btl, on the same domain, one-sided
// operations. Under `pml ob1` the btl carries both.
#include "tools/doctor/replay/rank.hpp"

namespace netshm::tool::replay {
namespace {

/// MPI_Mprobe, and then MPI_Mrecv.
void probe_and_receive(Rank& rank, fid_ep* ep, fid_cq* cq, fi_addr_t other, Buffer in) {
  fi_context2 context;
  fi_msg_tagged message{.addr = other, .tag = 7, .context = &context};
  rank.wait_until("a probe", [&] {
    NETSHM_POST(rank, fi_trecvmsg(ep, &message, FI_PEEK | FI_CLAIM | FI_COMPLETION));
    fi_cq_err_entry missed{};
    return fi_cq_readerr(cq, &missed, 0) != 1;
  });
  NETSHM_EXPECT(rank.await(cq, &context).len == in.size());
  const iovec whole{in.data(), in.size()};
  message = {&whole, nullptr, 1, 0, 7, 0, &context};
  NETSHM_POST(rank, fi_trecvmsg(ep, &message, FI_CLAIM | FI_COMPLETION));
  rank.await(cq, &context);
}

Query query_of_btl(uint32_t version, int mr_mode) {
  return {version,
          "",
          mr_mode,
          {NETSHM_DEMAND(caps |= FI_RMA), NETSHM_DEMAND(caps |= FI_ATOMIC),
           NETSHM_DEMAND(tx_attr->op_flags = FI_DELIVERY_COMPLETE)}};
}

/// One of ob1's fragments, into one of the buffers that the btl keeps posted.
void exchange_fragment(Rank& rank, fid_ep* tx, fid_ep* rx, fid_cq* cq, fi_addr_t other) {
  constexpr size_t kFragment = 4096;
  const Buffer in = rank.space(kFragment);
  const Buffer out = rank.payload(kFragment);
  NETSHM_POST(rank, fi_recv(rx, in.data(), in.size(), nullptr, FI_ADDR_UNSPEC, in.data()));
  NETSHM_POST(rank, fi_send(tx, out.data(), out.size(), nullptr, other, out.data()));
  rank.await(cq, out.data());
  rank.await(cq, in.data());
  rank.expect_others_payload(in);
}

void open_mpi_btl(Rank& rank, fi_info& entry) {
  fid_av* av = rank.open_av({.type = FI_AV_MAP});
  fid_ep* scalable = nullptr;
  fid_ep* tx = nullptr;
  fid_ep* rx = nullptr;
  NETSHM_CALL(fi_scalable_ep(rank.domain, &entry, &scalable, nullptr));
  NETSHM_CALL(fi_scalable_ep_bind(scalable, &av->fid, 0));
  NETSHM_CALL(fi_tx_context(scalable, 0, nullptr, &tx, nullptr));
  NETSHM_CALL(fi_rx_context(scalable, 0, nullptr, &rx, nullptr));
  fid_cq* cq = rank.open_cq({.format = FI_CQ_FORMAT_CONTEXT});
  NETSHM_CALL(fi_ep_bind(tx, &cq->fid, FI_TRANSMIT));
  NETSHM_CALL(fi_ep_bind(rx, &cq->fid, FI_RECV));
  for (fid_ep* each : {tx, rx, scalable}) NETSHM_CALL(fi_enable(each));
  for (const fi_datatype type : {FI_UINT32, FI_UINT64}) {
    size_t count = 0;
    NETSHM_CALL(fi_fetch_atomicvalid(tx, type, FI_SUM, &count));
    NETSHM_CALL(fi_fetch_atomicvalid(tx, type, FI_ATOMIC_WRITE, &count));
    NETSHM_CALL(fi_compare_atomicvalid(tx, type, FI_CSWAP, &count));
  }
  const fi_addr_t other = rank.insert_other(scalable, av);

  if (entry.caps & FI_MSG) exchange_fragment(rank, tx, rx, cq, other);
  const Window window = rank.open_window(kBulkSize, kRemoteAccess | FI_READ | FI_WRITE, 1);
  rank.write_and_read(tx, cq, other, window);
  rank.barrier();
  rank.close({&window.region->fid, &tx->fid, &rx->fid, &cq->fid, &scalable->fid, &av->fid});
}

}  // namespace

/// As in 4.1, which asks in an older API version than 5.
void open_mpi_ob1(Rank& rank) {
  Query query = query_of_btl(FI_VERSION(1, 5), kBasicRegistration);
  query.demands.push_back(NETSHM_DEMAND(caps |= FI_MSG));
  fi_info& entry = rank.find_entry(query);
  rank.open_domain(entry);
  open_mpi_btl(rank, entry);
  rank.close({&rank.domain->fid, &rank.fabric->fid});
}

void open_mpi_cm(Rank& rank) {
  fi_info& entry = rank.find_entry({FI_VERSION(1, 18),
                                    "",
                                    FI_MR_ALLOCATED,
                                    {NETSHM_DEMAND(caps |= FI_MSG | FI_TAGGED | FI_DIRECTED_RECV),
                                     NETSHM_DEMAND(caps |= FI_LOCAL_COMM | FI_REMOTE_COMM),
                                     NETSHM_DEMAND(tx_attr->msg_order = FI_ORDER_SAS),
                                     NETSHM_DEMAND(rx_attr->msg_order = FI_ORDER_SAS),
                                     NETSHM_DEMAND(tx_attr->op_flags = FI_COMPLETION),
                                     NETSHM_DEMAND(domain_attr->cq_data_size = 4),
                                     NETSHM_DEMAND(domain_attr->resource_mgmt = FI_RM_ENABLED),
                                     NETSHM_DEMAND(domain_attr->av_type = FI_AV_MAP)}});
  rank.open_domain(entry);
  fid_ep* ep = rank.open_endpoint(entry);
  fid_av* av = rank.open_av({.type = FI_AV_MAP});
  NETSHM_CALL(fi_ep_bind(ep, &av->fid, 0));
  fid_cq* cq = rank.open_cq({.size = 100, .format = FI_CQ_FORMAT_TAGGED});
  NETSHM_CALL(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION));
  NETSHM_CALL(fi_enable(ep));
  const fi_addr_t other = rank.insert_other(ep, av);

  const Buffer in = rank.space(kBulkSize);
  const Buffer out = rank.payload(kBulkSize);
  if (rank.first()) {
    NETSHM_POST(rank, fi_tsenddata(ep, out.data(), out.size(), nullptr, 1, other, 7, out.data()));
    rank.await(cq, out.data());
  } else {
    probe_and_receive(rank, ep, cq, other, in);
    rank.expect_others_payload(in);
  }
  Query query = query_of_btl(FI_VERSION(1, 18), kBasicRegistration | FI_MR_ENDPOINT);
  query.demands.push_back(NETSHM_DEMAND(domain_attr->av_type = FI_AV_MAP));
  query.domain = rank.domain;
  open_mpi_btl(rank, rank.find_entry(query));
  rank.close({&ep->fid, &cq->fid, &av->fid, &rank.domain->fid, &rank.fabric->fid});
}

}  // namespace netshm::tool::replay
