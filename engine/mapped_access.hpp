// RMA and atomics as loads, stores and atomic instructions, where the path has a window on the
// peer's region. Whatever cannot be done so is left to the Sender: what needs the target, what must
// follow a pending request, and what the window does not allow, which the target then refuses.
#pragma once

#include "core/tables/atomics.hpp"
#include "engine/sender.hpp"

namespace netshm::mapped {

/// The call holds the context's lock while it copies, so longer accesses go in pieces, as frames.
constexpr size_t kLongestAccess = 16 * kMiB;
/// Wider atomics need a lock in the target's process, so they go as frames.
constexpr size_t kWidestAtomic = sizeof(uint64_t);

struct Access {
  fi_rma_iov range;
  uint64_t rights;
  uint64_t kind;  // as its completion says
  size_t alignment = 1;

  static Access write(fi_rma_iov range) { return {range, FI_REMOTE_WRITE, FI_RMA | FI_WRITE}; }
  static Access read(fi_rma_iov range) { return {range, FI_REMOTE_READ, FI_RMA | FI_READ}; }
  static Access atomic(fi_rma_iov range, unsigned op, bool fetches, size_t element) {
    return {range, (op == FI_ATOMIC_READ ? 0 : FI_REMOTE_WRITE) | (fetches ? FI_REMOTE_READ : 0),
            FI_ATOMIC | (fetches ? FI_READ : FI_WRITE), element};
  }
};

/// Calls `touch` with the region's bytes, and completes the operation. Returns false if it has done
/// nothing. The context is locked.
template <class Touch>
[[gnu::always_inline]] inline bool perform(Sender& sender, const CompletionWriter& completions,
                                           const Access& access,
                                           const CompletionContext& completion, Touch&& touch) {
  Channel& channel = sender.channel();
  InitiatorWindows* windows = channel.windows;
  if (!windows) return false;
  const Window* window = windows->recent;
  if (!window || window->entry.key != access.range.key) [[unlikely]] {
    window = windows->recent = windows->find(access.range.key);
    if (!window) return false;
  }
  const size_t size = access.range.len;
  const auto bytes = window->entry.locate(access.range, access.rights);
  if (!bytes || size - 1 >= kLongestAccess || access.alignment > kWidestAtomic ||
      uintptr_t(bytes->data()) & (access.alignment - 1) || !sender.may_bypass(completion.flags) ||
      completions.tx_crowded()) [[unlikely]] {
    return false;
  }
  if (!window->enter()) [[unlikely]] {
    windows->recent = nullptr;
    return false;
  }
  touch(*bytes);
  // An atomic instruction is its own fence.
  window->leave(access.rights, access.kind == (FI_RMA | FI_WRITE));
  if (window->counted) windows->announce_access(*window);

  PathCounters& stats = channel.transport.stats;
  stats.count_message(size);
  ++stats.mapped_accesses;
  (access.rights & FI_REMOTE_WRITE ? stats.tx_bytes : stats.mapped_read_bytes) += size;
  if (access.rights & FI_REMOTE_READ) stats.rx_bytes += size;
  completions.sent(completion, access.kind, size);
  return true;
}

/// The same for any checked one-sided request.
bool submit(Sender& sender, const CompletionWriter& completions, const Request& request);

}  // namespace netshm::mapped
