#include "peer_api/endpoint/shared_contexts.hpp"

#include "peer_api/foreign/owner.hpp"

namespace netshm {

SharedTransmit::SharedTransmit(Domain& domain, void* context)
    : Fid(FI_CLASS_STX_CTX, context), domain_(&domain) {
  static fi_ops_ep none = {sizeof(fi_ops_ep), kUnsupported, kUnsupported, kUnsupported,
                           kUnsupported,      kUnsupported, kUnsupported, kUnsupported};
  ops = &none;
}

SharedReceive::SharedReceive(Domain& domain, const fi_rx_attr* attr, void* context)
    : EndpointHandle(FI_CLASS_SRX_CTX, domain, caps_of(attr ? attr->caps : 0), context),
      queue_(std::make_unique<ReceiveQueue>(std::max(attr ? attr->size : 0, limits::kQueueSize))) {
  if (attr && attr->op_flags & FI_PEER) {
    owner_ = foreign::receive_owner(context, *queue_);
    queue_->owner = owner_.get();
    return;
  }
  set_default_flags(nullptr, attr);
  set_routes({.receive = queue_.get()});
}

// Called with the queue's lock held. Its endpoints have to number their peers alike.
AddressVector* SharedReceive::source_av() const {
  for (const Engine* engine : queue_->engines()) {
    if (engine->av()) return engine->av();
  }
  return nullptr;
}

int SharedReceive::bind(struct fid* other, uint64_t flags) {
  auto* completions = object_behind<CompletionQueue>(other);
  if (!completions || completions_ || !(flags & FI_RECV)) {
    fail(FI_EINVAL,
         "fi_ep_bind: a shared receive context takes only a queue for its cancellations");
  }
  completions_ = Use(completions);
  const Lock::Guard guard(queue_->lock);
  reporter_.rx.queue = completions;
  queue_->own_reporter = &reporter_;
  return 0;
}

}  // namespace netshm
