#include "ofi/factory.hpp"

#include "core/tables/address_vector.hpp"
#include "ofi/endpoint/atomic_calls.hpp"
#include "ofi/endpoint/deferred_work.hpp"
#include "ofi/endpoint/endpoint.hpp"
#include "ofi/endpoint/scalable_endpoint.hpp"
#include "ofi/endpoint/shared_contexts.hpp"
#include "ofi/poll_set.hpp"
#include "peer_api/foreign/adapter.hpp"

namespace netshm {
namespace {

class DomainFactory final : public Domain {
 public:
  DomainFactory(Fabric& fabric, const fi_info& info, void* context)
      : Domain(fabric, info, context) {
    ops = &domain_ops;
  }

  int control(int command, void* argument) override {
    const bool deferred =
        command == FI_QUEUE_WORK || command == FI_CANCEL_WORK || command == FI_FLUSH_WORK;
    return deferred ? control_deferred_work(*this, command, argument)
                    : Domain::control(command, argument);
  }

 private:
  int open_av(fi_av_attr* attr, fid_av** out, void* context);
  int open_cq(fi_cq_attr* attr, fid_cq** out, void* context);
  int open_counter(fi_cntr_attr* attr, fid_cntr** out, void* context);
  int open_poll_set(fi_poll_attr* attr, fid_poll** out);
  int open_endpoint(fi_info* info, fid_ep** out, void* context);
  int open_endpoint_with(fi_info* info, fid_ep** out, uint64_t flags, void* context);
  int open_scalable(fi_info* info, fid_ep** out, void* context);
  int open_shared_tx(fi_tx_attr* attr, fid_stx** out, void* context);
  int open_shared_rx(fi_rx_attr* attr, fid_ep** out, void* context);
  int query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr* attr, uint64_t flags);
  int query_collective(fi_collective_op collective, fi_collective_attr* attr, uint64_t flags);

  static fi_ops_domain domain_ops;
};

fi_ops_domain DomainFactory::domain_ops = {
    .size = sizeof(fi_ops_domain),
    .av_open = entry<&DomainFactory::open_av>,
    .cq_open = entry<&DomainFactory::open_cq>,
    .endpoint = entry<&DomainFactory::open_endpoint>,
    .scalable_ep = entry<&DomainFactory::open_scalable>,
    .cntr_open = entry<&DomainFactory::open_counter>,
    .poll_open = entry<&DomainFactory::open_poll_set>,
    .stx_ctx = entry<&DomainFactory::open_shared_tx>,
    .srx_ctx = entry<&DomainFactory::open_shared_rx>,
    .query_atomic = entry<&DomainFactory::query_atomic>,
    .query_collective = entry<&DomainFactory::query_collective>,
    .endpoint2 = entry<&DomainFactory::open_endpoint_with>,
};

int DomainFactory::open_av(fi_av_attr* attr, fid_av** out, void* context) {
  hand_out<AddressVector>(out, *this, provider().format(), required(attr, "attr"), context, name());
  if (const CollectiveCalls* calls = composition().collectives) {
    static_cast<AddressVector*>(*out)->offer_sets(calls->open_set);
  }
  return 0;
}

int DomainFactory::open_cq(fi_cq_attr* attr, fid_cq** out, void* context) {
  fi_cq_attr defaults{};
  if (!attr) attr = &defaults;  // not a copy, as the format that is chosen goes back to the caller
  auto owner = attr->flags & FI_PEER ? foreign::cq_owner(context) : nullptr;
  return hand_out<CompletionQueue>(out, *this, triggers(), fabric().api_version, *attr, context,
                                   std::move(owner));
}

int DomainFactory::open_counter(fi_cntr_attr* attr, fid_cntr** out, void* context) {
  auto owner = or_defaults(attr).flags & FI_PEER ? foreign::counter_owner(context) : nullptr;
  return hand_out<Counter>(out, *this, triggers(), domain_counters(), or_defaults(attr), context,
                           std::move(owner));
}

int DomainFactory::open_poll_set(fi_poll_attr* attr, fid_poll** out) {
  return hand_out<PollSet>(out, *this, or_defaults(attr));
}

int DomainFactory::open_endpoint(fi_info* info, fid_ep** out, void* context) {
  return hand_out<Endpoint>(out, *this, required(info, "info"), context);
}

int DomainFactory::open_endpoint_with(fi_info* info, fid_ep** out, uint64_t flags, void* context) {
  allow_flags(flags, 0, "fi_endpoint2");
  return open_endpoint(info, out, context);
}

int DomainFactory::open_scalable(fi_info* info, fid_ep** out, void* context) {
  return hand_out<ScalableEndpoint>(out, *this, required(info, "info"), context);
}

int DomainFactory::open_shared_tx(fi_tx_attr* /*attr*/, fid_stx** out, void* context) {
  return hand_out<SharedTransmit>(out, *this, context);
}

int DomainFactory::open_shared_rx(fi_rx_attr* attr, fid_ep** out, void* context) {
  return hand_out<SharedReceive>(out, *this, attr, context);
}

int DomainFactory::query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr* attr,
                                uint64_t flags) {
  if (flags & FI_TAGGED) return -FI_EOPNOTSUPP;
  allow_flags(flags, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC, "fi_query_atomic");
  if (flags == (FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC)) {
    fail(FI_EBADFLAGS, "fi_query_atomic: ask about one family at a time");
  }
  const auto family = flags & FI_COMPARE_ATOMIC ? atomics::Family::comparing
                      : flags & FI_FETCH_ATOMIC ? atomics::Family::fetching
                                                : atomics::Family::plain;
  const int result = atomic_limit(family, datatype, op, &required(attr, "attr").count);
  if (result == 0) attr->size = atomics::size_of(datatype);
  return result;
}

int DomainFactory::query_collective(fi_collective_op collective, fi_collective_attr* attr,
                                    uint64_t flags) {
  const CollectiveCalls* calls = composition().collectives;
  return calls ? calls->query(collective, required(attr, "attr"), flags) : -FI_ENOSYS;
}

class FabricFactory final : public Fabric {
 public:
  FabricFactory(const Composition& composition, const char* name, void* context)
      : Fabric(composition, name, context) {
    ops = &fabric_ops;
  }

 private:
  int open_domain(fi_info* info, fid_domain** out, void* context);
  int open_domain_with(fi_info* info, fid_domain** out, uint64_t flags, void* context);
  int open_event_queue(fi_eq_attr* attr, fid_eq** out, void* context);
  int open_wait_set(fi_wait_attr* attr, fid_wait** out);
  int try_waiting(struct fid** handles, int count);

  static fi_ops_fabric fabric_ops;
};

fi_ops_fabric FabricFactory::fabric_ops = {
    .size = sizeof(fi_ops_fabric),
    .domain = entry<&FabricFactory::open_domain>,
    .passive_ep = kUnsupported,
    .eq_open = entry<&FabricFactory::open_event_queue>,
    .wait_open = entry<&FabricFactory::open_wait_set>,
    .trywait = entry<&FabricFactory::try_waiting, CallKind::polling>,
    .domain2 = entry<&FabricFactory::open_domain_with>,
};

int FabricFactory::open_domain(fi_info* info, fid_domain** out, void* context) {
  required(required(info, "info").domain_attr, "info->domain_attr");
  return hand_out<DomainFactory>(out, *this, *info, context);
}

int FabricFactory::open_domain_with(fi_info* info, fid_domain** out, uint64_t flags,
                                    void* context) {
  allow_flags(flags, FI_PEER, "fi_domain2");  // a peer needs nothing of its owner's domain
  return open_domain(info, out, context);
}

int FabricFactory::open_event_queue(fi_eq_attr* attr, fid_eq** out, void* context) {
  return hand_out<EventQueue>(out, *this, or_defaults(attr), context);
}

int FabricFactory::open_wait_set(fi_wait_attr* attr, fid_wait** out) {
  return hand_out<WaitSet>(out, *this, required(attr, "attr"));
}

int FabricFactory::try_waiting(struct fid** handles, int count) {
  if (count < 0) fail(FI_EINVAL, "fi_trywait: a negative count");
  if (count > 0) required(handles, "fids");
  return try_wait({handles, static_cast<size_t>(count)});
}

}  // namespace

int open_fabric_for(const Composition& composition, const char* name, fid_fabric** out,
                    void* context) {
  return hand_out<FabricFactory>(out, composition, name, context);
}

}  // namespace netshm
