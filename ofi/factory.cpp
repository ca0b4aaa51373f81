#include "ofi/factory.hpp"

#include "ofi/endpoint/calls.hpp"
#include "ofi/endpoint/endpoint.hpp"
#include "ofi/endpoint/scalable_endpoint.hpp"
#include "ofi/endpoint/shared_contexts.hpp"
#include "ofi/poll_set.hpp"
#include "ofi/wait_set.hpp"
#include "peer_api/foreign/adapter.hpp"

namespace netshm {
namespace {

int open_av(Domain& domain, fi_av_attr* attr, fid_av** out, void* context) {
  const CollectiveCalls* calls = domain.composition().collectives;
  return hand_out<AddressVectorHandle>(out, domain, domain.name(), domain.provider().format(),
                                       required(attr, "attr"), calls ? calls->open_set : nullptr,
                                       context);
}

int open_cq(Domain& domain, fi_cq_attr* attr, fid_cq** out, void* context) {
  fi_cq_attr defaults{};
  if (!attr) attr = &defaults;  // not a copy, as the format that is chosen goes back to the caller
  auto owner = attr->flags & FI_PEER ? foreign::cq_owner(context) : nullptr;
  return hand_out<CompletionQueue>(out, domain, domain.triggers(), domain.fabric().api_version,
                                   *attr, context, std::move(owner));
}

int open_counter(Domain& domain, fi_cntr_attr* attr, fid_cntr** out, void* context) {
  auto owner = or_empty(attr).flags & FI_PEER ? foreign::counter_owner(context) : nullptr;
  return hand_out<Counter>(out, domain, domain.triggers(), domain.domain_counters(), or_empty(attr),
                           context, std::move(owner));
}

int open_poll_set(Domain& domain, fi_poll_attr* attr, fid_poll** out) {
  return hand_out<PollSet>(out, domain, or_empty(attr));
}

template <class Class>
int open_endpoint(Domain& domain, fi_info* info, fid_ep** out, void* context) {
  return hand_out<Class>(out, domain, required(info, "info"), context);
}

int open_endpoint_with(Domain& domain, fi_info* info, fid_ep** out, uint64_t flags, void* context) {
  allow_flags(flags, 0, "fi_endpoint2");
  return open_endpoint<Endpoint>(domain, info, out, context);
}

int open_shared_tx(Domain& domain, fi_tx_attr* /*attr*/, fid_stx** out, void* context) {
  return hand_out<SharedTransmit>(out, domain, context);
}

int open_shared_rx(Domain& domain, fi_rx_attr* attr, fid_ep** out, void* context) {
  return hand_out<SharedReceive>(out, domain, attr, context);
}

int query_collective(Domain& domain, fi_collective_op collective, fi_collective_attr* attr,
                     uint64_t flags) {
  const CollectiveCalls* calls = domain.composition().collectives;
  return calls ? calls->query(collective, required(attr, "attr"), flags) : -FI_ENOSYS;
}

fi_ops_domain domain_ops = {
    .size = sizeof(fi_ops_domain),
    .av_open = entry<open_av>,
    .cq_open = entry<open_cq>,
    .endpoint = entry<open_endpoint<Endpoint>>,
    .scalable_ep = entry<open_endpoint<ScalableEndpoint>>,
    .cntr_open = entry<open_counter>,
    .poll_open = entry<open_poll_set>,
    .stx_ctx = entry<open_shared_tx>,
    .srx_ctx = entry<open_shared_rx>,
    .query_atomic = entry<query_atomic>,
    .query_collective = entry<query_collective>,
    .endpoint2 = entry<open_endpoint_with>,
};

/// A Domain with the calls that need to know its children.
class OpenDomain final : public Domain {
 public:
  OpenDomain(Fabric& fabric, const fi_info& info, void* context) : Domain(fabric, info, context) {
    ops = &domain_ops;
    mr = &mr_ops;
  }

  int control(int command, void* argument) override {
    const bool deferred =
        command == FI_QUEUE_WORK || command == FI_CANCEL_WORK || command == FI_FLUSH_WORK;
    return deferred ? control_deferred_work(*this, command, argument)
                    : Domain::control(command, argument);
  }
};

int open_domain(Fabric& fabric, fi_info* info, fid_domain** out, void* context) {
  required(required(info, "info").domain_attr, "info->domain_attr");
  return hand_out<OpenDomain>(out, fabric, *info, context);
}

int open_domain_with(Fabric& fabric, fi_info* info, fid_domain** out, uint64_t flags,
                     void* context) {
  allow_flags(flags, FI_PEER, "fi_domain2");  // a peer needs nothing of its owner's domain
  return open_domain(fabric, info, out, context);
}

int open_event_queue(Fabric& fabric, fi_eq_attr* attr, fid_eq** out, void* context) {
  return hand_out<EventQueue>(out, fabric, or_empty(attr), context);
}

int open_wait_set(Fabric& fabric, fi_wait_attr* attr, fid_wait** out) {
  return hand_out<WaitSet>(out, fabric, required(attr, "attr"));
}

fi_ops_fabric fabric_ops = {
    .size = sizeof(fi_ops_fabric),
    .domain = entry<open_domain>,
    .passive_ep = kUnsupported,
    .eq_open = entry<open_event_queue>,
    .wait_open = entry<open_wait_set>,
    .trywait = entry<try_wait, CallKind::polling>,
    .domain2 = entry<open_domain_with>,
};

}  // namespace

int open_fabric_for(const Composition& composition, const char* name, fid_fabric** out,
                    void* context) {
  return hand_out<Fabric>(out, composition, name, fabric_ops, context);
}

}  // namespace netshm
