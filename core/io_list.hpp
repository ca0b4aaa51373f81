#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "core/bytes.hpp"
#include "core/limits.hpp"

namespace netshm {

/// A few ranges of memory, addressed as one run of bytes.
class IoList {
 public:
  IoList() {}  // NOLINT(modernize-use-equals-default): `IoList{}` must not clear the array
  IoList(const void* data, size_t size) { append(data, size); }
  explicit IoList(Bytes bytes) : IoList(bytes.data(), bytes.size()) {}
  /// At most limits::kIovecs.
  explicit IoList(std::span<const iovec> parts) {
    for (const iovec& part : parts) append(part.iov_base, part.iov_len);
  }

  void append(const void* data, size_t size) {
    parts_[count_++] = {const_cast<void*>(data), size};
    size_ += size;
  }
  void clear() { size_ = count_ = 0; }

  size_t size() const { return size_; }
  std::span<const iovec> parts() const { return {parts_.data(), count_}; }
  void* start() const { return count_ > 0 ? parts_[0].iov_base : nullptr; }

  /// The contiguous bytes from `offset` on; empty past the end.
  MutableBytes run_at(size_t offset) const {
    for (const iovec& part : parts()) {
      if (offset < part.iov_len) {
        return {static_cast<std::byte*>(part.iov_base) + offset, part.iov_len - offset};
      }
      offset -= part.iov_len;
    }
    return {};
  }

  /// Up to `size` bytes from `offset` on.
  IoList slice(size_t offset, size_t size) const {
    IoList result;
    while (result.size() < size) {
      const MutableBytes run = run_at(offset + result.size());
      if (run.empty()) break;
      result.append(run.data(), std::min(run.size(), size - result.size()));
    }
    return result;
  }

  /// Copies `from` to `offset`, and drops what does not fit.
  void scatter(size_t offset, Bytes from) const {
    while (!from.empty()) {
      const MutableBytes run = run_at(offset);
      if (run.empty()) return;
      const size_t size = std::min(run.size(), from.size());
      copy_bytes(run.data(), from.first(size));
      from = from.subspan(size);
      offset += size;
    }
  }

  /// Copies all bytes out, and returns their end.
  std::byte* gather(std::byte* to) const {
    for (const iovec& part : parts()) {
      copy_bytes(to, bytes_at(part.iov_base, part.iov_len));
      to += part.iov_len;
    }
    return to;
  }

 private:
  size_t size_ = 0;
  size_t count_ = 0;
  std::array<iovec, limits::kIovecs> parts_;
};

}  // namespace netshm
