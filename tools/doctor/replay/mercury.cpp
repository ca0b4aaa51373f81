// Mercury's na_ofi. It knows each provider by a row of its own table, and a server learns a
// client's address from its first request.
#include <poll.h>

#include <array>
#include <cstring>

#include "tools/doctor/replay/rank.hpp"

namespace netshm::tool::replay {
namespace {

constexpr size_t kMessageSize = 4096;
using RawAddress = std::array<char, 128>;

Query mercury_query(const char* provider, std::initializer_list<Demand> row) {
  Query query{.api_version = FI_VERSION(1, 13),
              .provider = provider,
              .mr_mode = kBasicRegistration | FI_MR_LOCAL | FI_MR_ENDPOINT,
              .demands = {NETSHM_DEMAND(caps |= FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV),
                          NETSHM_DEMAND(tx_attr->op_flags = FI_INJECT_COMPLETE),
                          NETSHM_DEMAND(domain_attr->threading = FI_THREAD_SAFE),
                          NETSHM_DEMAND(domain_attr->control_progress = FI_PROGRESS_MANUAL),
                          NETSHM_DEMAND(domain_attr->data_progress = FI_PROGRESS_MANUAL),
                          NETSHM_DEMAND(domain_attr->resource_mgmt = FI_RM_ENABLED)},
              .known_as = provider};
  query.demands.insert(query.demands.end(), row);
  return query;
}

/// Sleeps on the queue's descriptor, if it has one, until there is something to read.
void sleep_on(Rank& rank, fid_cq* cq) {
  pollfd watched{.events = POLLIN};
  fid* queue = &cq->fid;
  if (fi_control(queue, FI_GETWAIT, &watched.fd) != 0) return;
  while (fi_trywait(rank.fabric, &queue, 1) == 0) NETSHM_EXPECT(poll(&watched, 1, 10'000) == 1);
}

void mercury(Rank& rank, const Query& query, fi_wait_obj wait_object) {
  fi_info& entry = rank.find_entry(query);
  NETSHM_EXPECT(entry.src_addrlen > 0 && entry.src_addrlen <= sizeof(RawAddress));
  rank.open_domain(entry);
  fid_av* av = rank.open_av({});
  fid_ep* ep = rank.open_endpoint(entry);
  fid_cq* cq =
      rank.open_cq({.size = 131072, .format = FI_CQ_FORMAT_TAGGED, .wait_obj = wait_object});
  NETSHM_CALL(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
  NETSHM_CALL(fi_ep_bind(ep, &av->fid, 0));
  NETSHM_CALL(fi_enable(ep));
  RawAddress own{};
  size_t length = entry.addr_format == FI_ADDR_STR ? own.size() : entry.src_addrlen;
  NETSHM_CALL(fi_getname(&ep->fid, own.data(), &length));
  NETSHM_EXPECT(fi_av_insert(av, own.data(), 1, nullptr, 0, nullptr) == 1);
  const std::string server = rank.exchange({own.data(), own.size()});

  const Buffer in = rank.space(kMessageSize);
  fi_addr_t other = FI_ADDR_NOTAVAIL;
  if (rank.first()) {
    NETSHM_POST(rank, fi_recv(ep, in.data(), in.size(), nullptr, FI_ADDR_UNSPEC, in.data()));
    sleep_on(rank, cq);
    const uint64_t tag = rank.await(cq, in.data()).data;
    NETSHM_EXPECT(fi_av_insert(av, in.data(), 1, &other, 0, nullptr) == 1);
    const Buffer response = rank.payload(kMessageSize);
    NETSHM_POST(rank,
                fi_tsend(ep, response.data(), kMessageSize, nullptr, other, tag, response.data()));
    rank.await(cq, response.data());
  } else {
    NETSHM_EXPECT(fi_av_insert(av, server.data(), 1, &other, 0, nullptr) == 1);
    NETSHM_POST(rank, fi_trecv(ep, in.data(), in.size(), nullptr, other, 7, 0, in.data()));
    NETSHM_POST(rank, fi_senddata(ep, own.data(), own.size(), nullptr, 7, other, own.data()));
    rank.await(cq, own.data());
    rank.await(cq, in.data());
    rank.expect_others_payload(in);
  }
  const Window bulk = rank.open_window(kBulkSize, kRemoteAccess | FI_READ | FI_WRITE, 1);
  rank.write_and_read(ep, cq, other, bulk);
  rank.barrier();
  NETSHM_CALL(fi_av_remove(av, &other, 1, 0));
  rank.close(
      {&bulk.region->fid, &ep->fid, &cq->fid, &av->fid, &rank.domain->fid, &rank.fabric->fid});
}

}  // namespace

void mercury_over_shm(Rank& rank) {
  const Query query = mercury_query("shm", {NETSHM_DEMAND(ep_attr->protocol = FI_PROTO_SHM),
                                            NETSHM_DEMAND(addr_format = FI_ADDR_STR)});
  mercury(rank, query, FI_WAIT_NONE);
}

void mercury_over_tcp(Rank& rank) {
  // libfabric's tcp has had reliable datagrams of its own since 1.18.
  const bool layered = fi_version() < FI_VERSION(1, 18);
  const Demand rxm = NETSHM_DEMAND(ep_attr->protocol = FI_PROTO_RXM);
  const Demand xnet = NETSHM_DEMAND(ep_attr->protocol = FI_PROTO_XNET);
  const Query query = mercury_query(
      layered ? "tcp;ofi_rxm" : "tcp",
      {layered ? rxm : xnet, NETSHM_DEMAND(caps |= FI_MULTI_RECV),
       NETSHM_DEMAND(addr_format = FI_SOCKADDR_IN), NETSHM_DEMAND(tx_attr->size = 4096)});
  mercury(rank, query, FI_WAIT_FD);
}

}  // namespace netshm::tool::replay
