// Where completions go. ofi/ makes libfabric's queues and counters out of these.
#pragma once

#include "core/base/fifo.hpp"
#include "core/base/lock.hpp"
#include "core/tables/region_table.hpp"
#include "peer_api/owner.hpp"

namespace netshm {

class CompletionBuffer;

/// Something that a thread may be asleep on.
class Wakeable {
 public:
  [[gnu::always_inline]] void notify() {
    if (armed_.load(std::memory_order_relaxed)) [[unlikely]]
      wake();
  }
  /// A call that has had -FI_EAGAIN may now succeed.
  virtual void announce_room() = 0;

 protected:
  ~Wakeable() = default;
  virtual void wake() = 0;
  std::atomic<bool> armed_ = false;
};

/// The array of an fi_cq_read that is under way. While the buffer is empty, what that call's own
/// progress completes goes straight here.
struct Reading {
  [[gnu::always_inline]] void add(const Completion& entry) {
    add_without_source(entry);
    add_sources(1, entry.source);
  }
  [[gnu::always_inline]] void add_without_source(const Completion& entry) {
    auto* out = reinterpret_cast<fi_cq_tagged_entry*>(next);  // as far as `stride` goes
    const size_t size = stride;
    next += size;
    --room;
    switch (__builtin_expect(size, sizeof *out)) {
      case sizeof(fi_cq_tagged_entry): store(&out->tag, entry.tag); [[fallthrough]];
      case sizeof(fi_cq_data_entry):
        store(&out->buf, entry.buffer);
        store(&out->data, entry.data);
        [[fallthrough]];
      case sizeof(fi_cq_msg_entry):
        store(&out->flags, entry.flags);
        store(&out->len, entry.size);
        [[fallthrough]];
      default: store(out, entry.context);
    }
  }
  [[gnu::always_inline]] void add_sources(size_t count, fi_addr_t source) {
    if (sources) sources = std::fill_n(sources, count, source);
  }

  const CompletionBuffer* buffer;
  std::byte* next;
  size_t stride;
  size_t room;
  fi_addr_t* sources;
};

/// The entries of a completion queue. It grows and does not overrun. Once it is *crowded*, its
/// contexts accept no more work until it is read, so it holds at most crowd() entries and those of
/// the work that was accepted before. Thread-safe.
class CompletionBuffer {
 public:
  /// With an `owner`, all entries go there. Either pointer may be null.
  CompletionBuffer(size_t size, Wakeable* sleeper, std::unique_ptr<CompletionOwner> owner)
      : crowd_(std::max(size, 2 * limits::kQueueSize)),
        sleeper_(sleeper),
        owner_(std::move(owner)) {}

  /// Allocates the first entries. This waits for fi_ep_bind, so an unused queue costs next to
  /// nothing.
  void expect_entries();

  [[gnu::always_inline]] void write(const Completion& entry) noexcept {
    {
      const Lock::Guard guard(lock_);
      if (entries_.full() && !make_room(entry)) [[unlikely]]
        return;
      entries_.push() = entry;
      size_.store(entries_.size(), std::memory_order_relaxed);
    }
    notify();
  }
  void write_error(Completion entry, const Failure& failure) noexcept;
  [[gnu::always_inline]] void notify() { wake_sleepers(false); }
  [[gnu::always_inline]] void wake_sleepers(bool for_room) {
    if (Wakeable* sleeper = sleeper_.load(std::memory_order_relaxed))
      for_room ? sleeper->announce_room() : sleeper->notify();
  }
  /// The new one must pass everything on to the old.
  void set_sleeper(Wakeable& sleeper) { sleeper_.store(&sleeper, std::memory_order_relaxed); }

  /// Moves entries, up to the first error. Returns how many, or -FI_EAGAIN or -FI_EAVAIL.
  ssize_t take(void* out, size_t count, fi_addr_t* sources, size_t stride);
  /// The same for one success, if no more is asked for or there, as after an operation that
  /// completes at once. Returns false, having done nothing, in any other case.
  [[gnu::always_inline]] bool take_single(Reading reading) {
    const Lock::Guard guard(lock_);
    const size_t size = entries_.size();
    if (std::min(size, reading.room) != 1 || entries_.front().failed) return false;
    reading.add(entries_.front());
    size == 1 ? entries_.clear() : entries_.pop();
    size_.store(size - 1, std::memory_order_relaxed);
    return true;
  }
  /// Returns false unless the first entry is an error.
  bool take_error(Completion& entry, Failure& failure);
  /// Whether it holds `count` entries, or any error.
  bool holds(size_t count);

  // These take no lock, so they may be a little late.
  bool empty() const { return size_.load(std::memory_order_relaxed) == 0; }
  bool overrun() const { return overrun_.load(std::memory_order_relaxed); }
  bool crowded() const { return size_.load(std::memory_order_relaxed) >= crowd_; }

  size_t crowd() const { return crowd_; }
  bool has_owner() const { return owner_ != nullptr; }

 private:
  /// Takes the entry by value, so that the fast path can keep its own in registers.
  bool make_room(Completion entry) noexcept;

  Lock lock_;
  Fifo<Completion> entries_;      // stays without capacity if there is an owner
  std::atomic<size_t> size_ = 0;  // of entries_
  const size_t crowd_;
  std::atomic<Wakeable*> sleeper_;
  Fifo<Failure> failures_;
  std::atomic<bool> overrun_ = false;
  const std::unique_ptr<CompletionOwner> owner_;
};

}  // namespace netshm
