#pragma once

#include "ofi/completion_queue.hpp"
#include "ofi/endpoint/handle.hpp"

namespace netshm {

/// fi_stx_context. Sharing a transmit context saves a hardware queue, and we have none to save:
/// each endpoint keeps sending by its own context.
class SharedTransmit final : public Fid<fid_stx> {
 public:
  SharedTransmit(Domain& domain, void* context);
  int control(int command, void* argument) override {
    return command == FI_ENABLE ? 0 : Object::control(command, argument);
  }
};

/// fi_srx_context: one receive queue for several endpoints. A receive completes at the endpoint
/// that its message came to. With FI_PEER, another provider's queue takes the place of ours.
class SharedReceive final : public EndpointHandle {
 public:
  SharedReceive(Domain& domain, const fi_rx_attr* attr, void* context);
  ~SharedReceive() override;

  /// Has `ctx` take its receives from here. The result must outlive `ctx`.
  std::shared_ptr<ReceiveQueue> serve(Context& ctx);

  int bind(struct fid* other, uint64_t flags) override;

 private:
  void enable() override {}
  AddressVector* source_av() const override;
  std::vector<ReceiveQueue*> receive_queues() const override { return {queue_.get()}; }

  const bool foreign_;
  const std::shared_ptr<ReceiveQueue> queue_;
  Use<CompletionQueue> completions_;
  CompletionWriter writer_;
};

}  // namespace netshm
