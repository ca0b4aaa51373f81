// The fast path of RMA and atomics on a mapped region, which needs no Request.
#pragma once

#include "engine/mapped_access.hpp"
#include "ofi/endpoint/handle.hpp"

namespace netshm {

/// Returns false if the call needs submit() after all, as it does if anything is wrong with it.
template <class Touch>
[[gnu::always_inline]] inline bool access_mapped(EndpointHandle& ep, fi_addr_t address,
                                                 const mapped::Access& access,
                                                 const CompletionContext& completion,
                                                 Touch&& touch) {
  constexpr uint64_t kPlain =
      FI_COMPLETION | FI_INJECT | FI_MORE | FI_FENCE | kCompletionLevels | kSilent;
  Context* ctx = ep.routes().transmit;
  if (!ctx || completion.flags & ~kPlain) [[unlikely]]
    return false;
  const Kind kind = access.kind & FI_ATOMIC ? Kind::atomic : Kind::write;
  if (access.range.len > ep.core()->max_size(kind) ||
      (completion.flags & FI_INJECT && access.range.len > ep.core()->inject_size(kind)))
      [[unlikely]] {
    return false;
  }
  const Lock::Guard guard(ctx->lock(), Lock::kForWork);
  const Peer* peer = ctx->peers().cached(address);
  return peer && peer->route && mapped::perform(peer->route->sender, access, completion, touch);
}

}  // namespace netshm
