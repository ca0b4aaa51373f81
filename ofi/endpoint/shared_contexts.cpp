#include "ofi/endpoint/shared_contexts.hpp"

#include "peer_api/foreign/adapter.hpp"

namespace netshm {

SharedTransmit::SharedTransmit(Domain& domain, void* context)
    : Fid(FI_CLASS_STX_CTX, context, &domain) {
  static fi_ops_ep none = {sizeof(fi_ops_ep), kUnsupported, kUnsupported, kUnsupported,
                           kUnsupported,      kUnsupported, kUnsupported, kUnsupported};
  ops = &none;
}

SharedReceive::SharedReceive(Domain& domain, const fi_rx_attr* attr, void* context)
    : EndpointHandle(FI_CLASS_SRX_CTX, domain,
                     attr && attr->caps ? caps_of(attr->caps) : domain.caps(), context),
      foreign_(attr && attr->op_flags & FI_PEER),
      queue_(foreign_ ? std::make_shared<ReceiveQueue>(
                            limits::kQueueSize, foreign::receive_owner(context, domain.locator()))
                      : std::make_shared<ReceiveQueue>(
                            std::max(attr ? attr->size : 0, limits::kQueueSize))) {
  if (foreign_) return;
  set_default_flags(nullptr, attr);
  set_routes({.receive = queue_.get()});
  domain.domain_counters().shared_queues().add(*queue_);
}

SharedReceive::~SharedReceive() {
  drop_triggered_work();
  domain().domain_counters().shared_queues().remove(*queue_);
  const Lock::Guard guard(queue_->lock);
  queue_->forget_owner();
}

std::shared_ptr<ReceiveQueue> SharedReceive::serve(Context& ctx) {
  if (foreign_ && (!queue_->owner() || !queue_->holders().empty())) {
    fail(FI_EINVAL, "fi_ep_bind: a receive context with FI_PEER serves one endpoint");
  }
  ctx.share(*queue_);
  // efa closes its receive context before the endpoint, so one with FI_PEER must not count as in
  // use. For any other, the returned pointer holds a Use of it.
  if (foreign_) return queue_;
  return {std::make_shared<Use<SharedReceive>>(this), queue_.get()};
}

// The caller holds the queue's lock. Any endpoint's address vector will do, since the endpoints
// that share a queue have to number their peers alike.
AddressVector* SharedReceive::source_av() const {
  for (const MessageHolder* holder : queue_->holders()) {
    if (holder->av()) return holder->av();
  }
  return nullptr;
}

int SharedReceive::bind(struct fid* other, uint64_t flags) {
  auto* completions = object_behind<CompletionQueue>(other);
  if (!completions || completions_ || foreign_ || !(flags & FI_RECV)) {
    fail(FI_EINVAL,
         "fi_ep_bind: a shared receive context takes only a queue for its cancellations");
  }
  completions_ = completions;
  const Lock::Guard guard(queue_->lock);
  writer_.rx.queue = &completions->buffer();
  queue_->own_completions = &writer_;
  return 0;
}

}  // namespace netshm
