#pragma once

#include "engine/completion_buffer.hpp"
#include "ofi/waitable.hpp"

namespace netshm {

/// fi_cq(3), over the engine's CompletionBuffer. Thread-safe.
class CompletionQueue final : public Fid<fid_cq, Waitable> {
 public:
  CompletionQueue(Object& domain, DueWork& triggers, uint32_t api_version, fi_cq_attr& attr,
                  void* context, std::unique_ptr<CompletionOwner> owner);
  ~CompletionQueue() override { leave_wait_set(); }

  CompletionBuffer& buffer() { return buffer_; }

  bool has_news(Asker asker) override;

 private:
  void report_to(Bell& bell) override { buffer_.set_sleeper(bell); }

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

  ssize_t take(void* out, size_t count, fi_addr_t* sources) {
    return buffer_.take(out, count, sources, stride_);
  }
  ssize_t take_waiting(void* out, size_t count, fi_addr_t* sources, bool drives);
  ssize_t take_error(fi_cq_err_entry* out);
  /// Never yields for an fi_peer(3) owner, which reads its peer's queue with its own lock held.
  [[gnu::always_inline]] void read_nothing() {
    if (!buffer_.has_owner()) polled_in_vain();
  }
  ssize_t read_waiting(void* out, size_t count, fi_addr_t* sources);

  static fi_ops_cq cq_ops;

  CompletionBuffer buffer_;
  size_t stride_ = 0;  // the size of an entry in the application's format
  std::atomic<uint32_t> reads_without_progress_ = 0;

  // Guards the next three, and is taken before the buffer's lock.
  Lock lock_;
  Failure last_read_;     // the err_data of the last fi_cq_readerr points into this
  uint64_t signals_ = 0;  // calls of fi_cq_signal; each ends every fi_cq_sread that is under way
  bool signal_pending_ = false;  // no wait has seen the last one, so it ends the next wait

  const bool has_threshold_;
  const uint32_t api_version_;
};

/// fi_cq_strerror and fi_eq_strerror: `message`, in the caller's buffer if there is one.
const char* give_text(const char* message, char* out, size_t size);

}  // namespace netshm
