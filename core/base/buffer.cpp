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

void BufferPool::give_back(MutableBytes bytes) noexcept {
  const size_t room = footprint(bytes.size());
  in_use_ -= room;
  if (idle_ + room > most_idle_) return ::operator delete(bytes.data());
  void*& first = free_[std::countr_zero(room)];
  store(bytes.data(), first);
  first = bytes.data();
  idle_ += room;
}

}  // namespace netshm
