#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/base/assert.hpp"
#include "core/base/bytes.hpp"
#include "core/base/limits.hpp"

namespace netshm {

/// Where a range of memory is. The CPU may touch only host memory; core/hmem/ has the other values.
enum class Place : uint8_t { host };

/// A region that a path keeps registered with its device. See core/tables/pinned_region.hpp.
enum class RegionId : uint16_t { none };

/// One Place for each part of a list.
class Places {
 public:
  Place operator[](size_t part) const { return places_[part]; }
  void set(size_t part, Place place) { places_[part] = place; }
  bool on_host() const { return std::bit_cast<uint32_t>(places_) == 0; }

 private:
  std::array<Place, limits::kIovecs> places_{};

 public:
  RegionId region = RegionId::none;  // holds all parts, if the operation's descriptors say so
};

inline size_t size_of(std::span<const iovec> parts) {
  size_t size = 0;
  for (const iovec& part : parts) size += part.iov_len;
  return size;
}

/// Copies the parts end to end, and returns the copy.
inline MutableBytes gather(std::span<const iovec> parts, std::byte* to) {
  size_t size = 0;
  for (const iovec& part : parts) {
    copy_bytes(to + size, bytes_at(part.iov_base, part.iov_len));
    size += part.iov_len;
  }
  return {to, size};
}

/// A few ranges of memory, addressed as one run of bytes.
class IoList {
 public:
  IoList() {}  // NOLINT(modernize-use-equals-default): `IoList{}` must not clear the array
  IoList(const void* data, size_t size) { append(data, size); }
  IoList(const void* data, size_t size, Place place) { append(data, size, place); }
  explicit IoList(Bytes bytes) : IoList(bytes.data(), bytes.size()) {}
  /// The caller has checked that there are at most limits::kIovecs parts.
  explicit IoList(std::span<const iovec> parts) {
    for (const iovec& part : parts) append(part.iov_base, part.iov_len);
  }
  IoList(std::span<const iovec> parts, Places places) : IoList(parts) { places_ = places; }

  void append(const void* data, size_t size) {
    parts_[count_++] = {const_cast<void*>(data), size};
    size_ += size;
  }
  void append(const void* data, size_t size, Place place) {
    places_.set(count_, place);
    append(data, size);
  }
  void clear() {
    size_ = count_ = 0;
    places_ = {};
  }

  size_t size() const { return size_; }
  std::span<const iovec> parts() const { return {parts_.data(), count_}; }
  bool on_host() const { return places_.on_host(); }
  Places places() const { return places_; }
  RegionId region() const { return places_.region; }
  void set_region(RegionId region) { places_.region = region; }
  Place place(size_t part) const { return places_[part]; }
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
    result.set_region(region());
    for (size_t i = 0; i < count_ && result.size() < size; ++i) {
      const size_t skipped = std::min(offset, parts_[i].iov_len);
      offset -= skipped;
      if (skipped == parts_[i].iov_len) continue;
      result.append(static_cast<std::byte*>(parts_[i].iov_base) + skipped,
                    std::min(parts_[i].iov_len - skipped, size - result.size()), places_[i]);
    }
    return result;
  }

  /// Copies `from` to `offset`, and drops what does not fit.
  void scatter(size_t offset, Bytes from, CopyFunction* copy = std::memcpy) const {
    NETSHM_ASSERT(on_host());
    while (!from.empty()) {
      const MutableBytes run = run_at(offset);
      if (run.empty()) return;
      const size_t size = std::min(run.size(), from.size());
      copy_bytes(run.data(), from.first(size), copy);
      from = from.subspan(size);
      offset += size;
    }
  }

  /// Copies all bytes to `to`, and returns the end of the copy.
  std::byte* gather(std::byte* to) const {
    NETSHM_ASSERT(on_host());
    return to + netshm::gather(parts(), to).size();
  }

 private:
  size_t size_ = 0;
  Places places_;
  uint16_t count_ = 0;
  std::array<iovec, limits::kIovecs> parts_;
};

}  // namespace netshm
