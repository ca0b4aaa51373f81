#pragma once

#include <deque>

#include "core/base/bytes.hpp"
#include "ofi/completion_queue.hpp"

namespace netshm {

/// fi_eq(3). fi_eq_write can fill it to the size that was asked for, or to 1024. Thread-safe.
class EventQueue final : public Fid<fid_eq, Waitable> {
 public:
  EventQueue(Object& fabric, const fi_eq_attr& attr, void* context);
  ~EventQueue() override { leave_wait_set(); }

  /// Adds an event of the provider's, even to a full queue. With a `failure` it is an error event.
  void post(uint32_t event, const fi_eq_entry& entry, const Failure* failure);

  bool has_news(Asker asker) override;

 private:
  struct Event {
    uint32_t kind;
    std::vector<std::byte> bytes;
  };
  struct Fault {
    fi_eq_entry entry;
    Failure failure;
  };

  ssize_t read(uint32_t* event, void* out, size_t size, uint64_t flags);
  ssize_t read_error(fi_eq_err_entry* out, uint64_t flags);
  ssize_t write(uint32_t event, const void* data, size_t size, uint64_t flags);
  ssize_t wait(uint32_t* event, void* out, size_t size, int timeout, uint64_t flags);
  const char* explain(int error, const void* data, char* out, size_t size);
  ssize_t take(uint32_t* event, void* out, size_t size, uint64_t flags);

  static fi_ops_eq eq_ops;

  const size_t capacity_;
  Lock lock_;
  std::deque<Event> events_;
  std::deque<Fault> faults_;
  Failure last_read_;
};

}  // namespace netshm
