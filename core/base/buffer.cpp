#include "core/base/buffer.hpp"

#include <new>

namespace netshm {

BufferPool::~BufferPool() {
  for (void* block : free_) {
    while (block) ::operator delete(std::exchange(block, load<void*>(block)));
  }
}

Buffer BufferPool::take(size_t size) {
  if (size == 0) return {};
  const size_t room = footprint(size);
  void*& first = free_[std::countr_zero(room)];
  void* block = first;
  if (block) {
    first = load<void*>(block);
    idle_ -= room;
  } else {
    block = ::operator new(room);
  }
  in_use_ += room;
  return {*this, {static_cast<std::byte*>(block), size}};
}

/// Frees idle blocks of other sizes, which would otherwise keep the size now in use out for good.
/// Returns whether a block of this size then fits.
bool BufferPool::evict_for(size_t room) noexcept {
  if (room > most_idle_) return false;
  for (size_t log2 = 0; log2 < free_.size(); ++log2) {
    const size_t size = size_t{1} << log2;
    void*& first = free_[log2];
    for (; size != room && first && idle_ + room > most_idle_; idle_ -= size)
      ::operator delete(std::exchange(first, load<void*>(first)));
  }
  return idle_ + room <= most_idle_;
}

void BufferPool::give_back(MutableBytes bytes) noexcept {
  const size_t room = footprint(bytes.size());
  in_use_ -= room;
  if (idle_ + room > most_idle_ && !evict_for(room)) return ::operator delete(bytes.data());
  void*& first = free_[std::countr_zero(room)];
  store(bytes.data(), first);
  first = bytes.data();
  idle_ += room;
}

}  // namespace netshm
