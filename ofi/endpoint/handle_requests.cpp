// Checking a data transfer call, and starting it.
#include "ofi/endpoint/deferred_work.hpp"
#include "ofi/endpoint/handle.hpp"

namespace netshm {
namespace {

constexpr uint64_t kProbeFlags = FI_PEEK | FI_CLAIM | FI_DISCARD;
constexpr uint64_t kAnyCallFlags = FI_COMPLETION | FI_MORE | FI_TRIGGER;

uint64_t allowed_flags(const Request& request) {
  if (!request.receives) {
    return kAnyCallFlags | kInjectCall | kCompletionLevels | FI_REMOTE_CQ_DATA | FI_FENCE;
  }
  // Applications pass a sender's flags to receives too, where they mean nothing.
  return kAnyCallFlags | FI_REMOTE_CQ_DATA | kCompletionLevels |
         (request.kind == Kind::tagged ? kProbeFlags : FI_MULTI_RECV);
}

uint64_t needed_caps(const Request& request) {
  switch (request.kind) {
    case Kind::write: return FI_RMA | FI_WRITE;
    case Kind::read: return FI_RMA | FI_READ;
    case Kind::atomic: return FI_ATOMIC | (request.result.empty() ? FI_WRITE : FI_READ);
    default: return completion_flags(request.kind) | (request.receives ? FI_RECV : FI_SEND);
  }
}

size_t checked_size(std::span<const iovec> parts) {
  size_t size = 0;
  for (const iovec& part : parts) {
    if (!part.iov_base && part.iov_len > 0)
      fail(FI_EINVAL, "a null buffer of {} bytes", part.iov_len);
    if (__builtin_add_overflow(size, part.iov_len, &size)) return SIZE_MAX;
  }
  return size;
}

}  // namespace

uint64_t user_flags(uint64_t flags) {
  allow_flags(flags, ~kSilent, "data transfer");
  return flags;
}

void EndpointHandle::check(const Request& request) const {
  const uint64_t flags = request.ending.flags;
  if (request.receives ? !routes_.receive : !routes_.transmit) {
    fail(FI_EOPBADSTATE, "this endpoint is not enabled for {}",
         request.receives ? "receiving" : "sending");
  }
  allow_flags(flags, allowed_flags(request), "data transfer");
  if (const uint64_t missing = needed_caps(request) & ~caps_) {
    fail(FI_EOPNOTSUPP, "this endpoint was opened without the capabilities {:#x}", missing);
  }
  if (request.receives) {
    if ((flags & kProbeFlags) == FI_DISCARD || (flags & kProbeFlags) == kProbeFlags) {
      fail(FI_EBADFLAGS, "FI_DISCARD goes with either FI_PEEK or FI_CLAIM");
    }
    if (flags & FI_CLAIM) required(static_cast<std::byte*>(request.ending.context), "context");
    if (flags & FI_MULTI_RECV && request.data.size() != 1)
      fail(FI_EINVAL, "FI_MULTI_RECV takes one buffer");
    if (!(flags & (FI_PEEK | FI_DISCARD)) && checked_size(request.data) == SIZE_MAX &&
        request.data.size() > 1) {
      fail(FI_EMSGSIZE, "the buffers' lengths overflow");
    }
    return;
  }

  const size_t sent = checked_size(request.data);
  const size_t size = std::max(sent, checked_size(request.result));
  if (size > station_->max_size(request.kind)) {
    fail(FI_EMSGSIZE, "{} bytes are above the limit of {}", size, station_->max_size(request.kind));
  }
  if (flags & FI_INJECT && sent > station_->inject_size(request.kind)) {
    fail(FI_EMSGSIZE, "{} bytes are above the inject size of {}", sent,
         station_->inject_size(request.kind));
  }
  if (is_matched(request.kind)) return;
  checked_size(request.compare);
  size_t remote = 0;
  for (const fi_rma_iov& range : request.remote) remote += std::min<size_t>(range.len, size);
  if (remote < size) fail(FI_EINVAL, "the remote ranges hold {} of {} bytes", remote, size);
}

fi_addr_t EndpointHandle::source_of(const Request& request) const {
  // A claim is matched by its context alone, and Open MPI passes any address with it.
  const bool claims = (request.ending.flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM;
  if (request.address == FI_ADDR_UNSPEC || !(caps_ & FI_DIRECTED_RECV) || claims)
    return FI_ADDR_UNSPEC;
  AddressVector* av = source_av();
  if (!av) return request.address;
  Engine* engine = routes_.receiving_engine;
  if (engine ? !engine->peers.resolve(request.address) : !av->find(request.address)) {
    fail(FI_EINVAL, "the address {:#x} is not in the address vector", request.address);
  }
  return av->index_of(request.address);
}

int EndpointHandle::start(const Request& request) {
  if (!request.receives) return routes_.transmit->submit(request);
  const uint64_t flags = request.ending.flags;
  if (flags & FI_PEEK && routes_.receiving_engine) routes_.receiving_engine->progress();
  ReceiveQueue& queue = *routes_.receive;
  const Lock::Guard guard(queue.lock);
  const fi_addr_t source = source_of(request);
  if (flags & kProbeFlags) return queue.probe(request, source);
  return queue.post(request.kind, request.data, source, request.tag, request.ignore, request.ending,
                    source == FI_ADDR_UNSPEC ? Time{} : Clock::now());
}

ssize_t EndpointHandle::submit(const Request& request) {
  check(request);
  return request.ending.flags & FI_TRIGGER ? await_trigger(*this, request) : start(request);
}

void EndpointHandle::abandon(const Request& request, const Failure& failure) {
  if (!request.receives) {
    const Lock::Guard guard(routes_.transmit->lock());
    return routes_.transmit->reporter.send_failed(request.ending, needed_caps(request), failure);
  }
  const Lock::Guard guard(routes_.receive->lock);
  if (const Reporter* reporter = routes_.receive->reporter()) {
    reporter->receive_failed(request.ending, {request.ending.context, needed_caps(request)},
                             failure);
  }
}

}  // namespace netshm
