#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/base/bytes.hpp"

namespace netshm {

class BufferPool;

/// Bytes that return to their BufferPool when this is destroyed. The pool must outlive them.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Buffer();

  MutableBytes bytes() const { return bytes_; }
  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

 private:
  friend class BufferPool;
  Buffer(BufferPool& pool, MutableBytes bytes) : pool_(&pool), bytes_(bytes) {}

  BufferPool* pool_ = nullptr;
  MutableBytes bytes_;
};

/// Recycles buffers in power-of-two sizes, and keeps some idle ones. Not thread-safe.
class BufferPool {
 public:
  BufferPool() = default;
  explicit BufferPool(size_t most_idle) : most_idle_(most_idle) {}
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  /// The memory that a buffer of `size` occupies.
  static constexpr size_t footprint(size_t size) {
    return size == 0 ? 0 : std::bit_ceil(std::max(size, kCacheLine));
  }

  Buffer take(size_t size);
  /// The footprint of all buffers in use.
  size_t in_use() const { return in_use_; }

 private:
  friend class Buffer;
  bool evict_for(size_t room) noexcept;
  void give_back(MutableBytes bytes) noexcept;

  // A list of idle blocks for each log2 of the footprint. A block starts with the next's address.
  std::array<void*, 64> free_{};
  size_t in_use_ = 0;
  size_t idle_ = 0;
  size_t most_idle_ = 8 * kMiB;
};

inline Buffer::~Buffer() {
  if (pool_) pool_->give_back(bytes_);
}

}  // namespace netshm
