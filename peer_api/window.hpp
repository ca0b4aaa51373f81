// A window is a peer's region, or a part of one, that is mapped into this process. A path that has
// windows hands them to the engine, which then loads and stores where it would have sent a frame.
#pragma once

#include <linux/futex.h>

#include <array>
#include <atomic>

#include "core/tables/region_table.hpp"

namespace netshm {

/// What the target and one initiator share of a window.
///
/// The initiator raises kInside for each access, and can do so only while the word holds its
/// ticket and nothing else. The target has the memory back once it has taken the ticket out, which
/// it can do only between accesses. No ticket is used twice, so the gate is then free at once.
struct alignas(kCacheLine) Gate {
  static constexpr uint64_t kInside = 1;
  static constexpr uint64_t kTicketStep = 2;
  /// The rights that an access can need, in the order of `counts`.
  static constexpr std::array<uint64_t, 3> kUses = {FI_REMOTE_READ, FI_REMOTE_WRITE,
                                                    FI_REMOTE_READ | FI_REMOTE_WRITE};
  static_assert(FI_REMOTE_WRITE == 2 * FI_REMOTE_READ);

  std::atomic<uint64_t> word;
  std::array<std::atomic<uint64_t>, kUses.size()> counts;  // the initiator's, while it is inside
  std::atomic<uint32_t> closing;  // keeps a busy initiator out, so that the target has its turn
};

struct Window {
  MrEntry entry;  // `start` is an address of this process
  Gate* gate = nullptr;
  uint64_t ticket = 0;
  const std::atomic<uint32_t>* life = nullptr;  // a robust futex that the target holds
  bool counted = false;                         // the target has counters for these accesses

  [[gnu::always_inline]] bool is_offered() const {
    return ((life->load(std::memory_order_relaxed) & FUTEX_OWNER_DIED) |
            gate->closing.load(std::memory_order_relaxed)) == 0;
  }
  bool is_open() const { return gate->word == ticket && is_offered(); }

  [[gnu::always_inline]] bool enter() const {
    uint64_t open = ticket;
    return is_offered() && gate->word.compare_exchange_strong(open, ticket | Gate::kInside);
  }
  /// If the access `has_stored`, all can see that before its completion is written.
  [[gnu::always_inline]] void leave(uint64_t rights, bool has_stored) const {
    if (counted) {
      // Released, so that a target that sees the count sees the bytes.
      std::atomic<uint64_t>& count = gate->counts[rights / FI_REMOTE_READ - 1];
      count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_release);
    }
    if (has_stored || counted) {
      gate->word.exchange(ticket);  // a full fence
    } else {
      gate->word.store(ticket, std::memory_order_release);
    }
  }
};

/// A region of ours, as a path may show it to a peer.
struct SharedRegion {
  MrEntry entry;
  bool counted = false;
};

}  // namespace netshm
