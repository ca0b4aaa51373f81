#include "ofi/endpoint/endpoint.hpp"

namespace netshm {

Endpoint::Endpoint(Domain& domain, const fi_info& info, void* context)
    : EndpointHandle(FI_CLASS_EP, domain, caps_of(info), context),
      own_core_(std::make_unique<EndpointCore>(domain, info, 1)),
      ctx_(own_core_->ctx(0)),
      bindings_(domain, true, true) {
  core_ = own_core_.get();
  contexts_ = {&ctx_};
  set_default_flags(info.tx_attr, info.rx_attr);
}

Endpoint::Endpoint(EndpointHandle& parent, size_t index, const fi_tx_attr* tx, const fi_rx_attr* rx,
                   std::atomic<bool>& opened, void* context)
    : EndpointHandle(tx ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX, parent.domain(), parent.caps(),
                     context),
      scalable_(&parent),
      opened_(&opened),
      ctx_(parent.core()->ctx(index)),
      bindings_(domain(), tx != nullptr, tx == nullptr) {
  core_ = parent.core();
  contexts_ = {&ctx_};
  set_default_flags(tx, rx);
  if (opened.exchange(true)) fail(FI_EBUSY, "context {} is open already", index);
}

Endpoint::~Endpoint() {
  if (opened_) *opened_ = false;
}

/// Closing a context of a scalable endpoint does not wait for its sends. They go on, and the close
/// of the scalable endpoint waits for them.
int Endpoint::finish() {
  drop_triggered_work();
  bindings_.disconnect();
  return scalable_ ? 0 : Context::drain(contexts_);
}

std::vector<ReceiveQueue*> Endpoint::receive_queues() const {
  if (!bindings_.receives()) return {};
  return {&ctx_.receives()};
}

int Endpoint::bind(struct fid* other, uint64_t flags) {
  // A region may be bound at any time, and either way round.
  if (required(other, "bfid").fclass == FI_CLASS_MR) return other->ops->bind(other, &fid, flags);
  const std::lock_guard guard(binding_mutex_);
  // fi_endpoint(3) has all binding come before fi_enable. Sandia OpenSHMEM binds its counters and
  // its transmit context afterwards, which libfabric's own providers allow.
  if (bindings_.bind(other, flags) || core_->bind(other)) {
    if (enabled_) attach_bindings();
  } else if (auto* receive = object_behind<SharedReceive>(other)) {
    if (enabled_) fail(FI_EOPBADSTATE, "fi_ep_bind: the endpoint has a receive queue already");
    if (shared_receive_ || scalable_ || !receive->is_child_of(domain())) {
      fail(FI_EINVAL,
           "fi_ep_bind: an ordinary endpoint takes one shared context, of its own domain");
    }
    shared_receive_ = receive->serve(ctx_);
  } else if (auto* transmit = object_behind<SharedTransmit>(other)) {
    // OpenSHMEM, which binds it late, also closes it first, so a late one must not count as in use.
    if (!enabled_) shared_transmit_ = transmit;
  } else {
    fail(FI_EINVAL, "fi_ep_bind: this object cannot be bound to an endpoint");
  }
  return 0;
}

void Endpoint::attach_bindings() {
  bindings_.connect(ctx_);
  core_->start();
  // An application that waits for fi_join_collective reads only the event queue.
  const bool joins = caps() & FI_COLLECTIVE && bindings_.transmits();
  bindings_.drive(joins ? core_->event_queue() : nullptr);
}

void Endpoint::enable() {
  const std::lock_guard guard(binding_mutex_);
  if (enabled_) return;
  if (!core_->av()) fail(FI_ENOAV, "fi_enable: no address vector is bound");
  // A passive target of RMA needs no queue or counter, since it starts no operation.
  if (bindings_.empty() && !scalable_ && caps() & (FI_MSG | FI_TAGGED | FI_READ | FI_WRITE)) {
    fail(FI_ENOCQ, "fi_enable: no completion queue or counter is bound");
  }
  attach_bindings();
  enabled_ = true;
  const bool receives = bindings_.receives() && !ctx_.receives().owner();
  set_routes({bindings_.transmits() ? &ctx_ : nullptr, receives ? &ctx_.receives() : nullptr,
              receives ? &ctx_ : nullptr});
}

}  // namespace netshm
