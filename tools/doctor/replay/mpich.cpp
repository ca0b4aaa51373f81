// MPICH's ch4:ofi, and its descendants MVAPICH and Intel MPI. They differ in what they ask for.
#include <dlfcn.h>

#include "tools/doctor/replay/rank.hpp"

namespace netshm::tool::replay {
namespace {

/// The API version of the first query, in every one of them but MPICH from 5.0.2.
constexpr uint32_t kNoVersion = 0;

/// Each looks at everything first, without hints, and then asks for all that it was shown.
fi_info& choose_entry(Rank& rank, uint32_t first_version, Query query) {
  const Info everything = get_info(nullptr, first_version);
  if (!everything) {
    throw std::runtime_error("its first query, without hints and in API version " +
                             format_version(first_version) + ", finds no entry");
  }
  query.echoed = everything.get();
  query.demands.insert(
      query.demands.end(),
      {NETSHM_DEMAND(caps |= FI_MSG | FI_MULTI_RECV),
       NETSHM_DEMAND(caps |= FI_TAGGED | FI_DIRECTED_RECV), NETSHM_DEMAND(caps |= FI_RMA),
       NETSHM_DEMAND(caps |= FI_ATOMIC), NETSHM_DEMAND(mode |= FI_ASYNC_IOV | FI_RX_CQ_DATA),
       NETSHM_DEMAND(tx_attr->msg_order |= FI_ORDER_SAS),
       NETSHM_DEMAND(tx_attr->msg_order |= FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW),
       NETSHM_DEMAND(tx_attr->msg_order |= FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW),
       NETSHM_DEMAND(tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE),
       NETSHM_DEMAND(rx_attr->msg_order = FI_ORDER_SAS),
       NETSHM_DEMAND(rx_attr->op_flags = FI_COMPLETION),
       NETSHM_DEMAND(domain_attr->threading = FI_THREAD_DOMAIN),
       NETSHM_DEMAND(domain_attr->data_progress = FI_PROGRESS_MANUAL),
       NETSHM_DEMAND(domain_attr->resource_mgmt = FI_RM_ENABLED)});
  return rank.find_entry(query);
}

Query query_of_mpich(uint32_t version) {
  return {version,
          "net",
          FI_MR_ENDPOINT,
          {NETSHM_DEMAND(ep_attr->mem_tag_format = 0x00c000007fffffff),
           NETSHM_DEMAND(domain_attr->cq_data_size = 4),
           NETSHM_DEMAND(domain_attr->av_type = FI_AV_TABLE)}};
}

void transfer_as_mpich(Rank& rank, fi_info& entry) {
  NETSHM_EXPECT(entry.domain_attr->threading == FI_THREAD_DOMAIN);
  rank.open_domain(entry);
  fid_av* av = rank.open_av({.type = entry.domain_attr->av_type, .count = 2});
  fid_cntr* accesses = rank.open_counter();
  fid_cq* cq = rank.open_cq({.format = FI_CQ_FORMAT_TAGGED});
  fid_ep* ep = rank.open_endpoint(entry);
  NETSHM_CALL(fi_ep_bind(ep, &av->fid, 0));
  NETSHM_CALL(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION));
  NETSHM_CALL(fi_ep_bind(ep, &accesses->fid, FI_READ | FI_WRITE));
  NETSHM_CALL(fi_enable(ep));
  const size_t least = 16 << 10;
  NETSHM_CALL(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
  const Buffer active_messages = rank.post_multi_receive(ep, 2 << 20);
  const fi_addr_t other = rank.insert_other(ep, av);

  NETSHM_POST(rank, fi_inject(ep, rank.payload(64).data(), 64, other));
  const size_t length = rank.await(cq, active_messages.data()).len;
  NETSHM_EXPECT(length == 64);
  rank.expect_others_payload(active_messages.first(length));

  const Buffer in = rank.space(kBulkSize);
  const Buffer out = rank.payload(kBulkSize);
  const iovec whole{in.data(), in.size()};
  const fi_msg_tagged receive{&whole, nullptr, 1, other, 7, 0, in.data()};
  NETSHM_POST(rank, fi_trecvmsg(ep, &receive, FI_COMPLETION | FI_REMOTE_CQ_DATA));
  NETSHM_POST(rank, fi_tsenddata(ep, out.data(), out.size(), nullptr, 1, other, 7, out.data()));
  rank.await(cq, out.data());
  NETSHM_EXPECT(rank.await(cq, in.data()).data == 1);
  rank.expect_others_payload(in);

  const Window window = rank.open_window(kBulkSize, kRemoteAccess, 1);
  rank.write_and_read(ep, cq, other, window);
  rank.wait_until("its counter", [&] { return fi_cntr_wait(accesses, 2, 0) == 0; });
  rank.barrier();
  rank.close({&window.region->fid, &ep->fid, &cq->fid, &av->fid, &accesses->fid, &rank.domain->fid,
              &rank.fabric->fid});
}

}  // namespace

void mpich_4(Rank& rank) {
  transfer_as_mpich(rank, choose_entry(rank, kNoVersion, query_of_mpich(FI_VERSION(1, 19))));
}

void mpich_5(Rank& rank) {
  transfer_as_mpich(rank, choose_entry(rank, fi_version(), query_of_mpich(FI_VERSION(1, 19))));
}

void mvapich(Rank& rank) {
  transfer_as_mpich(rank, choose_entry(rank, kNoVersion, query_of_mpich(FI_VERSION(1, 20))));
}

void intel_mpi(Rank& rank) {
  const char* library = getenv("I_MPI_OFI_LIBRARY");
  if (!library) throw std::runtime_error("libnetshm-intel.so is not installed");
  if (!dlopen(library, RTLD_NOW)) throw std::runtime_error(dlerror());
  const Query query{
      FI_VERSION(1, 5), "", kBasicRegistration, {NETSHM_DEMAND(domain_attr->av_type = FI_AV_MAP)}};
  transfer_as_mpich(rank, choose_entry(rank, kNoVersion, query));
}

}  // namespace netshm::tool::replay
