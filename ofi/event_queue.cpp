#include "ofi/event_queue.hpp"

namespace netshm {

fi_ops_eq EventQueue::eq_ops = {
    .size = sizeof(fi_ops_eq),
    .read = entry<&EventQueue::read, CallKind::polling>,
    .readerr = entry<&EventQueue::read_error>,
    .write = entry<&EventQueue::write>,
    .sread = entry<&EventQueue::wait, CallKind::blocking>,
    .strerror = entry<&EventQueue::explain>,
};

EventQueue::EventQueue(Object& fabric, const fi_eq_attr& attr, void* context)
    : Fid(FI_CLASS_EQ, context, &fabric, attr.wait_obj, attr.wait_set, nullptr),
      capacity_(std::max<size_t>(attr.size, 1024)) {
  allow_flags(attr.flags, FI_WRITE | FI_AFFINITY, "fi_eq_open");
  ops = &eq_ops;
  join_wait_set();
}

void EventQueue::post(uint32_t event, const fi_eq_entry& entry, const Failure* failure) {
  {
    const Lock::Guard guard(lock_);
    if (failure) {
      faults_.push_back({entry, *failure});
    } else {
      events_.push_back({event, {bytes_of(entry).begin(), bytes_of(entry).end()}});
    }
  }
  notify();
}

ssize_t EventQueue::write(uint32_t event, const void* data, size_t size, uint64_t flags) {
  allow_flags(flags, 0, "fi_eq_write");
  const Bytes bytes = bytes_at(data, size);
  if (size > 0) required(bytes.data(), "buf");
  {
    const Lock::Guard guard(lock_);
    if (events_.size() >= capacity_) return -FI_EAGAIN;
    events_.push_back({event, {bytes.begin(), bytes.end()}});
  }
  notify();
  return static_cast<ssize_t>(size);
}

ssize_t EventQueue::take(uint32_t* event, void* out, size_t size, uint64_t flags) {
  allow_flags(flags, FI_PEEK, "fi_eq_read");
  const Lock::Guard guard(lock_);
  if (!faults_.empty()) return -FI_EAVAIL;
  if (events_.empty()) return -FI_EAGAIN;
  const Event& first = events_.front();
  const size_t length = first.bytes.size();
  if (size < length) return -FI_ETOOSMALL;
  if (length > 0) required(static_cast<std::byte*>(out), "buf");
  if (event) *event = first.kind;
  copy_bytes(out, first.bytes);
  if (!(flags & FI_PEEK)) events_.pop_front();
  return static_cast<ssize_t>(length);
}

ssize_t EventQueue::read(uint32_t* event, void* out, size_t size, uint64_t flags) {
  progress();
  const ssize_t result = take(event, out, size, flags);
  if (result == -FI_EAGAIN) polled_in_vain();
  return result;
}

ssize_t EventQueue::wait(uint32_t* event, void* out, size_t size, int timeout, uint64_t flags) {
  require_wait_object();
  ssize_t result = -FI_EAGAIN;
  wait_until(timeout, BlockingCall::OnSignal::returns, [&] {
    if (result == -FI_EAGAIN) result = take(event, out, size, flags);
    return result != -FI_EAGAIN;
  });
  return result;
}

ssize_t EventQueue::read_error(fi_eq_err_entry* out, uint64_t flags) {
  allow_flags(flags, FI_PEEK, "fi_eq_readerr");
  fi_eq_err_entry& result = required(out, "buf");
  const Lock::Guard guard(lock_);
  if (faults_.empty()) return -FI_EAGAIN;
  const fi_eq_entry entry = faults_.front().entry;
  last_read_ = faults_.front().failure;
  if (!(flags & FI_PEEK)) faults_.pop_front();
  char* own = result.err_data_size > 0 ? static_cast<char*>(result.err_data) : nullptr;
  char* cause = const_cast<char*>(give_text(last_read_.text(), own, result.err_data_size));
  result = {entry.fid,        entry.context, entry.data,       last_read_.error,
            last_read_.error, cause,         strlen(cause) + 1};
  return sizeof result;
}

const char* EventQueue::explain(int error, const void* data, char* out, size_t size) {
  return give_text(data ? static_cast<const char*>(data) : error_name(error), out, size);
}

bool EventQueue::has_news(Asker /*asker*/) {
  const Lock::Guard guard(lock_);
  return !events_.empty() || !faults_.empty();
}

}  // namespace netshm
