// An optional part of the contract: mapped regions.
//
// A *window* is a peer's region, or a part of one, that is mapped into this process. Through it the
// engine loads and stores where it would have sent a frame. As in RMA, the *initiator* makes the
// accesses, and the *target* owns the region.
#pragma once

#include <linux/futex.h>

#include <array>
#include <atomic>

#include "core/tables/region_table.hpp"

namespace netshm {

/// A *gate* is the cache line of shared memory through which the target takes a window back.
///
/// The initiator raises kInside for each access, and can do so only while the word holds its
/// ticket and nothing else. The target has the memory back once it has taken the ticket out, which
/// it can do only between accesses. No ticket is used twice, so the gate can serve another window
/// at once: the earlier initiator will never find its ticket there again.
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
  /// If the access `has_stored`, every process sees those stores before its completion is written.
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

/// One channel's windows on the regions of its peer.
class InitiatorWindows {
 public:
  /// The open window on that region, or null. The path may ask the peer for one meanwhile.
  virtual const Window* find(uint64_t key) noexcept = 0;
  /// Has the peer collect the counts of a window that is `counted`.
  virtual void announce_access(const Window& window) noexcept = 0;

  /// The engine keeps the last result of find() here. The path clears it when it drops a window.
  const Window* recent = nullptr;

 protected:
  ~InitiatorWindows() = default;
};

/// The windows that a transport's peers have on our regions.
class TargetWindows {
 public:
  /// The engine's side.
  class Regions {
   public:
    /// The region that peers may map under this key, until close().
    virtual std::optional<SharedRegion> shared_region(uint64_t key) = 0;
    /// A peer has made so many accesses through a window, each of which needed `rights`.
    virtual void count_accesses(const MrEntry& region, uint64_t rights,
                                uint64_t times) noexcept = 0;

   protected:
    ~Regions() = default;
  };

  /// Comes before Transport::start.
  virtual void start(Regions& regions) = 0;
  /// Closes the windows on this region, or on all. Returns false while a peer is inside one.
  virtual bool close(std::optional<uint64_t> key) = 0;
  /// Calls count_accesses() as a poll would, but does nothing else that a poll does.
  virtual void collect_counts() = 0;

 protected:
  ~TargetWindows() = default;
};

}  // namespace netshm
