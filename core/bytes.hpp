// Views of raw memory, and unaligned access to the structures in it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace netshm {

using Bytes = std::span<const std::byte>;
using MutableBytes = std::span<std::byte>;

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr size_t kCacheLine = 64;

inline Bytes bytes_at(const void* data, size_t size) {
  return {static_cast<const std::byte*>(data), size};
}

template <class T>
Bytes bytes_of(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return bytes_at(&value, sizeof value);
}

template <class T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

/// memcpy that tolerates null for an empty range, and spares short copies the library call.
[[gnu::always_inline]] inline void copy_bytes(void* to, Bytes from) {
  auto* out = static_cast<std::byte*>(to);
  const std::byte* in = from.data();
  const size_t size = from.size();
  if (size > 16) {
    std::memcpy(out, in, size);
  } else if (size >= 8) {
    store(out, load<uint64_t>(in));
    store(out + size - 8, load<uint64_t>(in + size - 8));
  } else if (size >= 4) {
    store(out, load<uint32_t>(in));
    store(out + size - 4, load<uint32_t>(in + size - 4));
  } else if (size > 0) {
    out[0] = in[0];
    out[size / 2] = in[size / 2];
    out[size - 1] = in[size - 1];
  }
}

constexpr size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace netshm
