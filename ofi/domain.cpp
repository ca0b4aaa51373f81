#include "ofi/domain.hpp"

#include "core/address_vector.hpp"
#include "ofi/endpoint/atomic_calls.hpp"
#include "ofi/endpoint/deferred_work.hpp"
#include "ofi/endpoint/endpoint.hpp"
#include "ofi/endpoint/scalable_endpoint.hpp"
#include "ofi/endpoint/shared_contexts.hpp"
#include "ofi/wait_set.hpp"
#include "peer_api/foreign/adapter.hpp"

namespace netshm {

fi_ops_domain Domain::domain_ops = {
    .size = sizeof(fi_ops_domain),
    .av_open = entry<&Domain::open_av>,
    .cq_open = entry<&Domain::open_cq>,
    .endpoint = entry<&Domain::open_endpoint>,
    .scalable_ep = entry<&Domain::open_scalable>,
    .cntr_open = entry<&Domain::open_counter>,
    .poll_open = entry<&Domain::open_poll_set>,
    .stx_ctx = entry<&Domain::open_shared_tx>,
    .srx_ctx = entry<&Domain::open_shared_rx>,
    .query_atomic = entry<&Domain::query_atomic>,
    .query_collective = entry<&Domain::query_collective>,
    .endpoint2 = entry<&Domain::open_endpoint_with>,
};

fi_ops_mr Domain::mr_ops = {
    .size = sizeof(fi_ops_mr),
    .reg = entry<&Domain::register_buffer>,
    .regv = entry<&Domain::register_vector>,
    .regattr = entry<&Domain::register_with>,
};

Domain::Domain(Fabric& fabric, const fi_info& info, void* context)
    : Fid(FI_CLASS_DOMAIN, context),
      fabric_(&fabric),
      name_(info.domain_attr->name ? info.domain_attr->name : ""),
      key_(key_in(info.domain_attr,
                  Secret(bytes_at(settings_.auth_key.data(), settings_.auth_key.size())))),
      automatic_(info.domain_attr->data_progress == FI_PROGRESS_AUTO),
      regions_(*this, info.domain_attr->mr_mode),
      provider_(composition().provider.open(info, settings_)) {
  ops = &domain_ops;
  mr = &mr_ops;
}

int Domain::bind(struct fid* other, uint64_t flags) {
  if (flags != 0) fail(FI_ENOSYS, "fi_domain_bind: registration is always synchronous");
  auto* queue = object_behind<EventQueue>(other);
  if (!queue || event_queue_) fail(FI_EINVAL, "fi_domain_bind: a domain takes one event queue");
  event_queue_ = Use(queue);
  return 0;
}

int Domain::control(int command, void* argument) {
  switch (command) {
    case FI_QUEUE_WORK:
    case FI_CANCEL_WORK:
    case FI_FLUSH_WORK: return control_deferred_work(*this, command, argument);
    case FI_MAP_RAW_MR: {
      const auto& raw = required(static_cast<struct fi_mr_map_raw*>(argument), "attr");
      if (raw.key_size != sizeof(uint64_t)) fail(FI_EINVAL, "fi_mr_map_raw: a key has 8 bytes");
      required(raw.key, "key") = load<uint64_t>(&required(raw.raw_key, "raw_key"));
      return 0;
    }
    case FI_UNMAP_KEY: return 0;  // mapping it took nothing
    default: return Object::control(command, argument);
  }
}

int Domain::open_av(fi_av_attr* attr, fid_av** out, void* context) {
  hand_out<AddressVector>(out, *this, provider_->format(), required(attr, "attr"), context, name_);
  if (const CollectiveCalls* calls = composition().collectives) {
    static_cast<AddressVector*>(*out)->offer_sets(calls->open_set);
  }
  return 0;
}

int Domain::open_cq(fi_cq_attr* attr, fid_cq** out, void* context) {
  fi_cq_attr defaults{};
  if (!attr) attr = &defaults;  // not a copy, as the format that is chosen goes back to the caller
  auto owner = attr->flags & FI_PEER ? foreign::cq_owner(context) : nullptr;
  return hand_out<CompletionQueue>(out, *this, triggers_, fabric_->api_version, *attr, context,
                                   std::move(owner));
}

int Domain::open_counter(fi_cntr_attr* attr, fid_cntr** out, void* context) {
  auto owner = or_defaults(attr).flags & FI_PEER ? foreign::counter_owner(context) : nullptr;
  return hand_out<Counter>(out, *this, triggers_, or_defaults(attr), context, std::move(owner));
}

int Domain::open_poll_set(fi_poll_attr* attr, fid_poll** out) {
  return hand_out<PollSet>(out, *this, or_defaults(attr));
}

int Domain::open_endpoint(fi_info* info, fid_ep** out, void* context) {
  return hand_out<Endpoint>(out, *this, required(info, "info"), context);
}

int Domain::open_endpoint_with(fi_info* info, fid_ep** out, uint64_t flags, void* context) {
  allow_flags(flags, 0, "fi_endpoint2");
  return open_endpoint(info, out, context);
}

int Domain::open_scalable(fi_info* info, fid_ep** out, void* context) {
  return hand_out<ScalableEndpoint>(out, *this, required(info, "info"), context);
}

int Domain::open_shared_tx(fi_tx_attr* /*attr*/, fid_stx** out, void* context) {
  return hand_out<SharedTransmit>(out, *this, context);
}

int Domain::open_shared_rx(fi_rx_attr* attr, fid_ep** out, void* context) {
  return hand_out<SharedReceive>(out, *this, attr, context);
}

int Domain::query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr* attr, uint64_t flags) {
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

int Domain::query_collective(fi_collective_op collective, fi_collective_attr* attr,
                             uint64_t flags) {
  const CollectiveCalls* calls = composition().collectives;
  return calls ? calls->query(collective, required(attr, "attr"), flags) : -FI_ENOSYS;
}

int Domain::register_buffer(const void* buffer, size_t size, uint64_t access, uint64_t offset,
                            uint64_t key, uint64_t flags, fid_mr** out, void* context) {
  const iovec whole{const_cast<void*>(buffer), size};
  return register_vector(&whole, 1, access, offset, key, flags, out, context);
}

int Domain::register_vector(const iovec* parts, size_t count, uint64_t access, uint64_t offset,
                            uint64_t key, uint64_t flags, fid_mr** out, void* context) {
  struct fi_mr_attr attr {};
  attr.mr_iov = parts;
  attr.iov_count = count;
  attr.access = access;
  attr.offset = offset;
  attr.requested_key = key;
  attr.context = context;
  return regions_.open(attr, flags, out);
}

int Domain::register_with(const struct fi_mr_attr* attr, uint64_t flags, fid_mr** out) {
  if (key_in(&required(attr, "attr"), key_) != key_) {
    fail(FI_ENOSYS, "fi_mr_regattr: a region has no authorisation key but that of its domain");
  }
  return regions_.open(*attr, flags, out);
}

}  // namespace netshm
