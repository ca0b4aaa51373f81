#include "ofi/endpoint/scalable_endpoint.hpp"

#include "ofi/endpoint/endpoint.hpp"

namespace netshm {
namespace {

size_t contexts_in(const fi_info& info, size_t fi_ep_attr::*which) {
  const size_t count = or_empty(info.ep_attr).*which;
  if (count > limits::kContexts) {
    fail(FI_EINVAL, "fi_scalable_ep: {} contexts are above the limit of {}", count,
         limits::kContexts);
  }
  return std::max<size_t>(count, 1);
}

std::atomic<bool>& note_for(std::vector<std::atomic<bool>>& opened, int index) {
  if (index < 0 || size_t(index) >= opened.size()) {
    fail(FI_EINVAL, "there is no context {} among this endpoint's {}", index, opened.size());
  }
  return opened[index];
}

}  // namespace

ScalableEndpoint::ScalableEndpoint(Domain& domain, const fi_info& info, void* context)
    : EndpointHandle(FI_CLASS_SEP, domain, caps_of(info), context),
      tx_opened_(contexts_in(info, &fi_ep_attr::tx_ctx_cnt)),
      rx_opened_(contexts_in(info, &fi_ep_attr::rx_ctx_cnt)),
      own_core_(domain, info, std::max(tx_opened_.size(), rx_opened_.size())) {
  core_ = &own_core_;
  for (size_t i = 0; i < own_core_.contexts(); ++i) contexts_.push_back(&own_core_.ctx(i));
  set_default_flags(info.tx_attr, info.rx_attr);
}

int ScalableEndpoint::bind(struct fid* other, uint64_t /*flags*/) {
  if (own_core_.bind(other)) return 0;
  fail(FI_EINVAL, "fi_scalable_ep_bind: queues and counters are bound to the contexts");
}

int ScalableEndpoint::open_tx_context(int index, fi_tx_attr* attr, fid_ep** out, void* context) {
  const fi_tx_attr inherited{.op_flags = tx_flags()};
  return hand_out<Endpoint>(out, *this, index, attr ? attr : &inherited, nullptr,
                            note_for(tx_opened_, index), context);
}

int ScalableEndpoint::open_rx_context(int index, fi_rx_attr* attr, fid_ep** out, void* context) {
  const fi_rx_attr inherited{.op_flags = rx_flags(Kind::message)};
  return hand_out<Endpoint>(out, *this, index, nullptr, attr ? attr : &inherited,
                            note_for(rx_opened_, index), context);
}

std::vector<ReceiveQueue*> ScalableEndpoint::receive_queues() const {
  std::vector<ReceiveQueue*> all;
  for (const Context* ctx : contexts_) all.push_back(&ctx->receives());
  return all;
}

}  // namespace netshm
