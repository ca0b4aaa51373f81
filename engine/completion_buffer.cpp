#include "engine/completion_buffer.hpp"

#include "core/base/c_boundary.hpp"

namespace netshm {

void CompletionBuffer::expect_entries() {
  if (owner_) return;
  const Lock::Guard guard(lock_);
  entries_.reserve(1024);
  failures_.reserve(8);
}

/// Returns false if the entry needs no room: it has gone to the owner, or is lost for lack of
/// memory.
bool CompletionBuffer::make_room(Completion entry) noexcept {
  if (owner_) {
    owner_->write(entry, nullptr);
    return false;
  }
  const bool grown = succeeds([this] { entries_.reserve(entries_.size() + 1); });
  if (!grown) overrun_ = true;
  return grown;
}

void CompletionBuffer::write_error(Completion entry, const Failure& failure) noexcept {
  if (owner_) return owner_->write(entry, &failure);
  entry.failed = true;
  {
    const Lock::Guard guard(lock_);
    if (entries_.full() && !make_room(entry)) return;
    if (succeeds([&] { failures_.push() = failure; })) {
      entries_.push() = entry;
    } else {
      overrun_ = true;
    }
    size_.store(entries_.size(), std::memory_order_relaxed);
  }
  notify();
}

ssize_t CompletionBuffer::take(void* out, size_t count, fi_addr_t* sources, size_t stride) {
  const Lock::Guard guard(lock_);
  if (entries_.empty()) return overrun_ ? -FI_EAVAIL : -FI_EAGAIN;
  if (entries_.front().failed) return -FI_EAVAIL;
  Reading reading{this, static_cast<std::byte*>(out), stride, count, sources};
  if (count > 0) required(reading.next, "buf");
  for (; reading.room > 0 && !entries_.empty() && !entries_.front().failed; entries_.pop()) {
    reading.add(entries_.front());
  }
  if (entries_.empty()) entries_.clear();
  size_.store(entries_.size(), std::memory_order_relaxed);
  return static_cast<ssize_t>(count - reading.room);
}

bool CompletionBuffer::take_error(Completion& entry, Failure& failure) {
  const Lock::Guard guard(lock_);
  if (entries_.empty()) {
    if (!overrun_.exchange(false)) return false;
    entry = {};
    failure = Failure(FI_EOVERRUN, "completions were lost for lack of memory");
    return true;
  }
  if (!entries_.front().failed) return false;
  entry = entries_.front();
  failure = failures_.front();
  entries_.pop();
  failures_.pop();
  size_.store(entries_.size(), std::memory_order_relaxed);
  return true;
}

bool CompletionBuffer::holds(size_t count) {
  const Lock::Guard guard(lock_);
  return entries_.size() >= count || !failures_.empty() || overrun_;
}

}  // namespace netshm
