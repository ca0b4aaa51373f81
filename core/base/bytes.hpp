// Views of raw memory, and unaligned access to the structures in it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

#include "core/base/likely.hpp"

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

/// Copies at most 32 bytes without calling memcpy, as a first and a last word that may overlap.
[[gnu::always_inline]] inline void copy_short(void* to, Bytes from) {
  auto* out = static_cast<std::byte*>(to);
  const std::byte* in = from.data();
  const size_t size = from.size();
  const auto both_ends = [&](auto word) __attribute__((always_inline)) {
    store(out, load<decltype(word)>(in));
    store(out + size - sizeof word, load<decltype(word)>(in + size - sizeof word));
  };
  if (size - 8 <= 8) [[likely]] {
    both_ends(uint64_t{});
  } else if (size > 16) {
    both_ends(__uint128_t{});
  } else if (size >= 4) {
    both_ends(uint32_t{});
  } else if (size > 0) {
    out[0] = in[0];
    out[size / 2] = in[size / 2];
    out[size - 1] = in[size - 1];
  }
}

using CopyFunction = void*(void* to, const void* from, size_t size) noexcept;

/// memcpy that tolerates null for an empty range, and spares short copies the library call.
[[gnu::always_inline]] inline void copy_bytes(void* to, Bytes from,
                                              CopyFunction* copy_long = std::memcpy) {
  if (from.size() <= 32) [[likely]]
    return copy_short(to, from);
  copy_long(to, from.data(), from.size());
}

/// copy_bytes() without any call, for up to some hundred bytes.
[[gnu::always_inline]] inline void copy_inline(void* to, Bytes from) {
  constexpr size_t kStep = 32;
  if (from.size() <= kStep) [[likely]]
    return copy_short(to, from);
  auto* out = static_cast<std::byte*>(to);
  const size_t last = from.size() - kStep;
  for (size_t at = 0; at < last; at += kStep) {
    std::memcpy(out + at, &from[at], kStep);
    asm("" : : : "memory");  // or the compiler turns the loop into a call of memcpy
  }
  std::memcpy(out + last, &from[last], kStep);
}

/// Copies 1, 2, 4 or 8 bytes in one store, for a target that another thread polls as a flag.
/// copy_bytes() stores some bytes twice, and could set a flag that the thread has just cleared.
[[gnu::always_inline]] inline void copy_value(void* to, Bytes from) {
  if (from.size() == sizeof(uint64_t)) [[likely]]
    return store(to, load<uint64_t>(from.data()));
  switch (from.size()) {
    case sizeof(uint32_t): return store(to, load<uint32_t>(from.data()));
    case sizeof(uint16_t): return store(to, load<uint16_t>(from.data()));
    case sizeof(uint8_t): return store(to, from[0]);
    default: copy_bytes(to, from);
  }
}

constexpr size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

}  // namespace netshm
