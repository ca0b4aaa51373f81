#pragma once

#include "ofi/endpoint/endpoint.hpp"
#include "ofi/endpoint/handle.hpp"

namespace netshm {

/// fi_scalable_ep: one address with many contexts. The transmit and the receive context of one
/// index are the two sides of one Context. Contexts of different indices share nothing.
class ScalableEndpoint final : public EndpointHandle {
 public:
  ScalableEndpoint(Domain& domain, const fi_info& info, void* context)
      : EndpointHandle(FI_CLASS_SEP, domain, caps_of(info), context),
        tx_opened_(contexts_in(info, &fi_ep_attr::tx_ctx_cnt)),
        rx_opened_(contexts_in(info, &fi_ep_attr::rx_ctx_cnt)),
        own_core_(domain, info, std::max(tx_opened_.size(), rx_opened_.size())) {
    core_ = &own_core_;
    for (size_t i = 0; i < own_core_.contexts(); ++i) contexts_.push_back(&own_core_.ctx(i));
    set_default_flags(info.tx_attr, info.rx_attr);
  }

  int bind(struct fid* other, uint64_t /*flags*/) override {
    if (own_core_.bind(other)) return 0;
    fail(FI_EINVAL, "fi_scalable_ep_bind: queues and counters are bound to the contexts");
  }

 private:
  static size_t contexts_in(const fi_info& info, size_t fi_ep_attr::*which) {
    const size_t count = or_empty(info.ep_attr).*which;
    if (count > limits::kContexts) {
      fail(FI_EINVAL, "fi_scalable_ep: {} contexts are above the limit of {}", count,
           limits::kContexts);
    }
    return std::max<size_t>(count, 1);
  }
  static std::atomic<bool>& note_for(std::vector<std::atomic<bool>>& opened, int index) {
    if (index < 0 || size_t(index) >= opened.size()) {
      fail(FI_EINVAL, "there is no context {} among this endpoint's {}", index, opened.size());
    }
    return opened[index];
  }

  void enable() override { own_core_.start(); }
  int finish() override { return Context::drain(contexts_); }
  int open_tx_context(int index, fi_tx_attr* attr, fid_ep** out, void* context) override {
    const fi_tx_attr inherited{.op_flags = tx_flags()};
    return hand_out<Endpoint>(out, *this, index, attr ? attr : &inherited, nullptr,
                              note_for(tx_opened_, index), context);
  }
  int open_rx_context(int index, fi_rx_attr* attr, fid_ep** out, void* context) override {
    const fi_rx_attr inherited{.op_flags = rx_flags(Kind::message)};
    return hand_out<Endpoint>(out, *this, index, nullptr, attr ? attr : &inherited,
                              note_for(rx_opened_, index), context);
  }
  std::vector<ReceiveQueue*> receive_queues() const override {
    std::vector<ReceiveQueue*> all;
    for (const Context* ctx : contexts_) all.push_back(&ctx->receives());
    return all;
  }

  std::vector<std::atomic<bool>> tx_opened_;
  std::vector<std::atomic<bool>> rx_opened_;
  EndpointCore own_core_;
};

}  // namespace netshm
