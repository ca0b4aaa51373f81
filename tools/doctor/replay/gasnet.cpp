// GASNet-EX's ofi conduit: an endpoint for RMA, one for requests and one for replies.
#include <array>

#include "tools/doctor/replay/rank.hpp"

namespace netshm::tool::replay {
namespace {

/// One of the two endpoints for active messages.
struct MessageEndpoint {
  fid_ep* ep;
  fid_cq* arrivals;
  fid_av* av;
  fi_addr_t other;
  Buffer landing;
};

}  // namespace

void gasnet(Rank& rank) {
  Query query{.api_version = FI_VERSION(1, 5),
              .mr_mode = kBasicRegistration | FI_MR_ENDPOINT,
              .demands = {NETSHM_DEMAND(caps = FI_RMA | FI_MSG | FI_MULTI_RECV),
                          NETSHM_DEMAND(domain_attr->threading = FI_THREAD_DOMAIN),
                          NETSHM_DEMAND(domain_attr->control_progress = FI_PROGRESS_MANUAL),
                          NETSHM_DEMAND(domain_attr->resource_mgmt = FI_RM_ENABLED)},
              .known_as = "tcp;ofi_rxm"};
  const int mode = rank.find_entry(query).domain_attr->mr_mode & kBasicRegistration;
  NETSHM_EXPECT(mode == 0 || mode == kBasicRegistration);  // up to its release of 2022
  query.provider = query.known_as;
  query.mr_mode &= ~FI_MR_PROV_KEY;  // it would rather choose the keys
  rank.open_domain(rank.find_entry(query));
  query.demands.front() = NETSHM_DEMAND(caps = FI_RMA);
  query.demands.push_back(NETSHM_DEMAND(tx_attr->op_flags = FI_DELIVERY_COMPLETE));
  fid_ep* rma = rank.open_endpoint(rank.find_entry(query));
  query.demands.front() = NETSHM_DEMAND(caps = FI_MSG | FI_MULTI_RECV);
  query.demands.back() = NETSHM_DEMAND(tx_attr->op_flags = FI_INJECT_COMPLETE);
  fi_info& for_messages = rank.find_entry(query);
  std::array<MessageEndpoint, 2> both{};
  for (auto& each : both) each.ep = rank.open_endpoint(for_messages);

  fid_cq* sent = rank.open_cq({.format = FI_CQ_FORMAT_CONTEXT});
  for (auto& each : both) each.arrivals = rank.open_cq({.format = FI_CQ_FORMAT_DATA});
  NETSHM_CALL(fi_ep_bind(rma, &sent->fid, FI_TRANSMIT | FI_RECV));
  const size_t least = 8 << 10;
  for (auto& each : both) {
    NETSHM_CALL(fi_ep_bind(each.ep, &sent->fid, FI_TRANSMIT));
    NETSHM_CALL(fi_ep_bind(each.ep, &each.arrivals->fid, FI_RECV));
    NETSHM_CALL(
        fi_setopt(&each.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    each.av = rank.open_av({.type = FI_AV_TABLE, .count = 2});
    NETSHM_CALL(fi_ep_bind(each.ep, &each.av->fid, 0));
  }
  fid_av* av = rank.open_av({.type = FI_AV_TABLE, .count = 2});
  NETSHM_CALL(fi_ep_bind(rma, &av->fid, 0));
  for (fid_ep* each : {rma, both[0].ep, both[1].ep}) NETSHM_CALL(fi_enable(each));
  size_t length = 0;
  NETSHM_EXPECT(fi_getname(&rma->fid, nullptr, &length) == -FI_ETOOSMALL);
  for (auto& each : both) each.other = rank.insert_other(each.ep, each.av, length);
  const fi_addr_t other = rank.insert_other(rma, av, length);
  for (auto& each : both) each.landing = rank.post_multi_receive(each.ep, 1 << 20);
  const Window segment = rank.open_window(kBulkSize, kRemoteAccess, 1);

  for (auto& each : both) {
    const Buffer out = rank.payload(least);
    NETSHM_POST(rank, fi_senddata(each.ep, out.data(), least, nullptr, 5, each.other, out.data()));
    rank.await(sent, out.data());
    const fi_cq_tagged_entry arrived = rank.await(each.arrivals, each.landing.data());
    NETSHM_EXPECT(arrived.len == least && arrived.data == 5);
    rank.expect_others_payload({static_cast<std::byte*>(arrived.buf), least});
  }
  rank.write_and_read(rma, sent, other, segment);
  rank.barrier();
  for (auto& each : both) fi_cancel(&each.ep->fid, each.landing.data());
  rank.close({&both[1].ep->fid, &both[0].ep->fid, &segment.region->fid, &rma->fid, &sent->fid,
              &both[1].arrivals->fid, &both[0].arrivals->fid, &av->fid, &both[0].av->fid,
              &both[1].av->fid, &rank.domain->fid, &rank.fabric->fid});
}

}  // namespace netshm::tool::replay
