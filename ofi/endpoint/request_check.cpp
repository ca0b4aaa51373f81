#include "ofi/endpoint/request_check.hpp"

#include "ofi/hints.hpp"

namespace netshm {
namespace {

constexpr uint64_t kAnyCallFlags = FI_COMPLETION | FI_MORE | FI_TRIGGER;

uint64_t allowed_flags(const Request& request) {
  if (!request.receives) {
    return kAnyCallFlags | kInjectCall | kCompletionLevels | FI_REMOTE_CQ_DATA | FI_FENCE;
  }
  return kAnyCallFlags | (request.kind == Kind::tagged ? kPeekFlags : FI_MULTI_RECV);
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

/// Drops the flags that mean nothing here, and refuses unknown ones. libfabric's own providers
/// ignore flags that they do not need, so applications also pass those of the opposite direction,
/// and those that name the kind of the call.
void check_flags(Request& request) {
  constexpr uint64_t kKinds = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV |
                              FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  constexpr uint64_t kOfSenders = FI_INJECT | FI_FENCE | FI_REMOTE_CQ_DATA | kCompletionLevels;
  uint64_t& flags = request.completion.flags;
  // No region is persistent, so there is nothing to commit beyond delivery.
  if (flags & FI_COMMIT_COMPLETE) flags |= FI_DELIVERY_COMPLETE;
  flags &= ~(kKinds | FI_COMMIT_COMPLETE | (request.receives ? kOfSenders : FI_MULTI_RECV));
  allow_flags(flags, allowed_flags(request), "data transfer");
}

}  // namespace

void check_receive(Request& request) {
  check_flags(request);
  const uint64_t flags = request.completion.flags;
  if ((flags & kPeekFlags) == FI_DISCARD || (flags & kPeekFlags) == kPeekFlags) {
    fail(FI_EBADFLAGS, "FI_DISCARD goes with either FI_PEEK or FI_CLAIM");
  }
  if (flags & FI_CLAIM) required(static_cast<std::byte*>(request.completion.context), "context");
  if (flags & FI_MULTI_RECV && request.data.size() != 1)
    fail(FI_EINVAL, "FI_MULTI_RECV takes one buffer");
  if (!(flags & (FI_PEEK | FI_DISCARD)) && checked_size(request.data) == SIZE_MAX &&
      request.data.size() > 1) {
    fail(FI_EMSGSIZE, "the buffers' lengths overflow");
  }
}

void check_transmit(Request& request, size_t max_size, size_t inject_size) {
  check_flags(request);
  const size_t sent = checked_size(request.data);
  const size_t size = std::max(sent, checked_size(request.result));
  if (size > max_size) {
    fail(FI_EMSGSIZE, "{} bytes are above the limit of {}", size, max_size);
  }
  if (request.completion.flags & FI_INJECT && sent > inject_size) {
    fail(FI_EMSGSIZE, "{} bytes are above the inject size of {}", sent, inject_size);
  }
  if (is_matched(request.kind)) return;
  checked_size(request.compare);
  size_t remote = 0;
  for (const fi_rma_iov& range : request.remote) remote += std::min<size_t>(range.len, size);
  if (remote < size) fail(FI_EINVAL, "the remote ranges hold {} of {} bytes", remote, size);
}

}  // namespace netshm
