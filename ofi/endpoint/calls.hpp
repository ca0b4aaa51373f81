// What the entry points of fi_msg(3), fi_tagged(3), fi_rma(3) and fi_atomic(3) share. A call with
// one buffer in host memory tries a fast path. Every other call becomes a Request.
//
// The tables for messages and RMA are made twice from one source, by the template constant
// `kDevices`. An endpoint that can meet no device memory gets those that never ask where a buffer
// is, and so pays nothing for FI_HMEM.
#pragma once

#include "core/tables/atomics.hpp"
#include "engine/mapped_access.hpp"
#include "ofi/endpoint/handle.hpp"

namespace netshm {

/// The entry point of a data transfer call.
template <auto Function>
inline constexpr auto call = entry<Function, CallKind::polling>;

/// The Request of fi_sendmsg or a relative. It points into the arrays of `msg`.
Request request_of(const fi_msg_tagged& msg, Kind kind, bool receives, uint64_t flags);
Request request_of(const fi_msg_rma& msg, Kind kind, uint64_t flags);

/// The Request of an atomic call, with its counts of elements turned into bytes.
class AtomicRequest {
 public:
  AtomicRequest(atomics::Family family, const fi_msg_atomic& msg, const fi_msg_fetch& fetch,
                const fi_msg_compare& compare, uint64_t flags);
  AtomicRequest(const AtomicRequest&) = delete;
  AtomicRequest& operator=(const AtomicRequest&) = delete;

  const Request& get() const { return request_; }

 private:
  Request request_;
  std::array<iovec, limits::kIovecs> operands_, comparands_, results_;
  std::array<fi_rma_iov, limits::kIovecs> remote_;
};

int query_atomic(Domain& domain, fi_datatype datatype, fi_op op, fi_atomic_attr* attr,
                 uint64_t flags);
/// FI_QUEUE_WORK, FI_CANCEL_WORK and FI_FLUSH_WORK: the same transfers, deferred.
int control_deferred_work(Domain& domain, int command, void* argument);

inline const fi_msg_tagged& as_tagged(const fi_msg_tagged& msg) { return msg; }
inline fi_msg_tagged as_tagged(const fi_msg& msg) {
  return {msg.msg_iov, msg.desc, msg.iov_count, msg.addr, 0, 0, msg.context, msg.data};
}

/// Fills in a missing `desc`, so that the CUDA driver is not asked about the buffer a second time.
template <bool kDevices>
[[gnu::always_inline]] inline bool on_host(const EndpointHandle& ep, const void* buffer,
                                           size_t size, void*& desc) {
  const hmem::Locator& locator = ep.domain().locator();
  if (!kDevices || locator.is_plain(desc)) return true;
  const Place place = locator.of(buffer, size, desc);
  if (!desc) desc = hmem::descriptor_of(place);
  return place == Place::host;
}

/// The fast path of RMA and atomics on a mapped region: `touch` is given the region's bytes.
/// Returns false if the call must become a Request, which is also how a bad call gets its error.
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
  return ctx->access_mapped(address, access, completion, touch);
}

}  // namespace netshm
