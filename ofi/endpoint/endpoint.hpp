#pragma once

#include "ofi/endpoint/binding.hpp"
#include "ofi/endpoint/shared_contexts.hpp"

namespace netshm {

/// fi_endpoint(3): an ordinary endpoint, or one context of a scalable one.
class Endpoint final : public EndpointHandle {
 public:
  Endpoint(Domain& domain, const fi_info& info, void* context);
  /// The transmit context `index` of `parent` if `tx` is given, else its receive context. `opened`
  /// is the parent's flag that this context is open.
  Endpoint(EndpointHandle& parent, size_t index, const fi_tx_attr* tx, const fi_rx_attr* rx,
           std::atomic<bool>& opened, void* context);
  ~Endpoint() override;

  int bind(struct fid* other, uint64_t flags) override;

 private:
  void enable() override;
  int finish() override;
  std::vector<ReceiveQueue*> receive_queues() const override;
  /// Starts the context, unless it runs already, and makes all that is bound take effect.
  void attach_bindings();

  // The context's lock is part of the shared queue, so this member must be destroyed last.
  std::shared_ptr<ReceiveQueue> shared_receive_;
  Use<SharedTransmit> shared_transmit_;
  Use<EndpointHandle> scalable_;  // null for an ordinary endpoint
  std::atomic<bool>* opened_ = nullptr;
  std::unique_ptr<EndpointCore> own_core_;
  Context& ctx_;
  std::mutex binding_mutex_;  // held by fi_ep_bind and fi_enable
  EndpointBindings bindings_;
  bool enabled_ = false;
};

}  // namespace netshm
