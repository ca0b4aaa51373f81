#pragma once

#include <array>
#include <string_view>

#include "core/bytes.hpp"
#include "core/fifo.hpp"
#include "core/limits.hpp"
#include "ofi/waitable.hpp"

namespace netshm {

struct Completion {
  void* context = nullptr;
  uint64_t flags = 0;
  size_t size = 0;
  void* buffer = nullptr;
  uint64_t data = 0;
  uint64_t tag = 0;
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  bool failed = false;
};

/// What an error completion adds. Making one never allocates.
struct Failure {
  Failure() = default;
  Failure(int code, size_t lost, Bytes detail)
      : error(code), overflow(lost), size(std::min(detail.size(), limits::kErrorData - 1)) {
    copy_bytes(data.data(), detail.first(size));
    data[size] = '\0';
  }
  Failure(int code, std::string_view cause)
      : Failure(code, 0, bytes_at(cause.data(), cause.size())) {
    ++size;
  }
  const char* text() const { return data.data(); }

  int error = 0;
  size_t overflow = 0;
  size_t size = 0;
  std::array<char, limits::kErrorData> data;  // a text; for FI_EADDRNOTAVAIL the sender's address
};

class CompletionQueue;

/// The array of an fi_cq_read that is under way. While the queue is empty, what that call's own
/// progress completes goes straight here.
struct Reading {
  [[gnu::always_inline]] void add(const Completion& entry) {
    auto* out = reinterpret_cast<fi_cq_tagged_entry*>(next);  // as far as `stride` goes
    store(next, entry.context);
    if (stride >= sizeof(fi_cq_msg_entry)) {
      store(&out->flags, entry.flags);
      store(&out->len, entry.size);
      if (stride >= sizeof(fi_cq_data_entry)) {
        store(&out->buf, entry.buffer);
        store(&out->data, entry.data);
        if (stride == sizeof(fi_cq_tagged_entry)) store(&out->tag, entry.tag);
      }
    }
    if (sources) *sources++ = entry.source;
    next += stride;
    --room;
  }

  const CompletionQueue* queue;
  std::byte* next;
  size_t stride;
  size_t room;
  fi_addr_t* sources;
};

/// Another provider's queue, which takes our completions as in fi_peer(3).
class CompletionOwner {
 public:
  virtual ~CompletionOwner() = default;
  virtual void write(const Completion& entry, const Failure* failure) noexcept = 0;
};

/// fi_cq(3). It grows rather than overrun. Once it is crowded, its endpoints accept no more work
/// until it is read, so it is bounded by that and by what they had accepted. Thread-safe.
class CompletionQueue : public Fid<fid_cq>, public Waitable {
 public:
  CompletionQueue(Object& domain, Triggers& triggers, uint32_t api_version, fi_cq_attr& attr,
                  void* context, std::unique_ptr<CompletionOwner> owner);
  ~CompletionQueue() override { leave_wait_set(); }

  const Object& domain() const { return *domain_; }
  /// Makes the first room, so that a queue that is never bound costs next to nothing.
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
  bool empty() const { return size_.load(std::memory_order_relaxed) == 0; }
  bool crowded() const { return size_.load(std::memory_order_relaxed) >= crowd_; }
  bool lent() const { return owner_ != nullptr; }

  bool has_news(Asker asker) override;
  int control(int command, void* argument) override {
    return control_wait(wait_object(), command, argument);
  }

 private:
  ssize_t read(void* out, size_t count);
  ssize_t read_from(void* out, size_t count, fi_addr_t* sources);
  ssize_t read_error(fi_cq_err_entry* out, uint64_t flags);
  ssize_t wait(void* out, size_t count, const void* condition, int timeout) {
    return wait_from(out, count, nullptr, condition, timeout);
  }
  ssize_t wait_from(void* out, size_t count, fi_addr_t* sources, const void* condition,
                    int timeout);
  int signal();
  const char* explain(int error, const void* data, char* out, size_t size);

  ssize_t take(void* out, size_t count, fi_addr_t* sources);
  ssize_t read_waiting(void* out, size_t count, fi_addr_t* sources);
  /// Takes the entry by value, so that the fast path can keep its own in registers.
  bool make_room(Completion entry) noexcept;

  static fi_ops_cq cq_ops;

  Lock lock_;
  Fifo<Completion> entries_;      // stays without capacity if there is an owner
  std::atomic<size_t> size_ = 0;  // of entries_, as a hint to those without the lock
  const size_t crowd_;
  size_t stride_ = 0;  // of the application's format
  std::atomic<uint32_t> reads_without_progress_ = 0;

  Fifo<Failure> failures_;
  Failure last_read_;  // what fi_cq_readerr has pointed to
  std::atomic<bool> overrun_ = false;
  uint64_t signals_ = 0;
  bool signal_pending_ = false;
  const bool has_threshold_;
  const uint32_t api_version_;
  const std::unique_ptr<CompletionOwner> owner_;
  Use<Object> domain_;
};

/// fi_cq_strerror and fi_eq_strerror: `message`, in the caller's buffer if there is one.
const char* give_text(const char* message, char* out, size_t size);

}  // namespace netshm
