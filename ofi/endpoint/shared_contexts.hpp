#pragma once

#include "ofi/completion_queue.hpp"
#include "ofi/endpoint/handle.hpp"
#include "peer_api/foreign/adapter.hpp"

namespace netshm {

/// fi_stx_context. Sharing a transmit context saves a hardware queue, and we have none to save:
/// each endpoint keeps sending by its own context.
class SharedTransmit final : public Fid<fid_stx> {
 public:
  SharedTransmit(Domain& domain, void* context) : Fid(FI_CLASS_STX_CTX, context, &domain) {
    static fi_ops_ep none = {sizeof(fi_ops_ep), kUnsupported, kUnsupported, kUnsupported,
                             kUnsupported,      kUnsupported, kUnsupported, kUnsupported};
    ops = &none;
  }
  int control(int command, void* argument) override {
    return command == FI_ENABLE ? 0 : Object::control(command, argument);
  }
};

/// fi_srx_context: one receive queue for several endpoints. A receive completes at the endpoint
/// that its message came to. With FI_PEER, another provider's queue takes the place of ours.
class SharedReceive final : public EndpointHandle {
 public:
  SharedReceive(Domain& domain, const fi_rx_attr* attr, void* context)
      : EndpointHandle(FI_CLASS_SRX_CTX, domain,
                       attr && attr->caps ? caps_of(attr->caps) : domain.caps(), context),
        foreign_(attr && attr->op_flags & FI_PEER),
        queue_(foreign_
                   ? std::make_shared<ReceiveQueue>(
                         limits::kOperations, foreign::receive_owner(context, domain.locator()))
                   : std::make_shared<ReceiveQueue>(
                         std::max(attr ? attr->size : 0, limits::kOperations))) {
    if (foreign_) return;
    set_default_flags(nullptr, attr);
    set_routes({.receive = queue_.get()});
    domain.domain_counters().shared_queues().add(*queue_);
  }
  ~SharedReceive() override {
    drop_triggered_work();
    domain().domain_counters().shared_queues().remove(*queue_);
    const Lock::Guard guard(queue_->lock);
    queue_->forget_owner();
  }

  /// Has `ctx` take its receives from here. The result must outlive `ctx`.
  std::shared_ptr<ReceiveQueue> serve(Context& ctx) {
    if (foreign_ && (!queue_->owner() || !queue_->holders().empty())) {
      fail(FI_EINVAL, "fi_ep_bind: a receive context with FI_PEER serves one endpoint");
    }
    ctx.share(*queue_);
    // efa closes its receive context before the endpoint, so one with FI_PEER must not count as in
    // use. For any other, the returned pointer holds a Use of it.
    if (foreign_) return queue_;
    return {std::make_shared<Use<SharedReceive>>(this), queue_.get()};
  }

  int bind(struct fid* other, uint64_t flags) override {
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

 private:
  void enable() override {}
  // The caller holds the queue's lock. Any endpoint's address vector will do, since the endpoints
  // that share a queue have to number their peers alike.
  AddressVector* source_av() const override {
    for (const MessageHolder* holder : queue_->holders()) {
      if (holder->av()) return holder->av();
    }
    return nullptr;
  }
  std::vector<ReceiveQueue*> receive_queues() const override { return {queue_.get()}; }

  const bool foreign_;
  const std::shared_ptr<ReceiveQueue> queue_;
  Use<CompletionQueue> completions_;
  CompletionWriter writer_;
};

}  // namespace netshm
