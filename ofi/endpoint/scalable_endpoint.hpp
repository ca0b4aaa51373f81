#pragma once

#include "ofi/endpoint/handle.hpp"

namespace netshm {

/// fi_scalable_ep: one address with many contexts. The transmit and the receive context of one
/// index are the two sides of one Context. Contexts of different indices share nothing.
class ScalableEndpoint final : public EndpointHandle {
 public:
  ScalableEndpoint(Domain& domain, const fi_info& info, void* context);

  int bind(struct fid* other, uint64_t flags) override;

 private:
  void enable() override { own_core_.start(); }
  int finish() override { return Context::drain(contexts_); }
  int open_tx_context(int index, fi_tx_attr* attr, fid_ep** out, void* context) override;
  int open_rx_context(int index, fi_rx_attr* attr, fid_ep** out, void* context) override;
  std::vector<ReceiveQueue*> receive_queues() const override;

  std::vector<std::atomic<bool>> tx_opened_;
  std::vector<std::atomic<bool>> rx_opened_;
  EndpointCore own_core_;
};

}  // namespace netshm
