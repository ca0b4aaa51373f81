// The checks of a data transfer call. Every call that leaves the fast paths passes them once.
#pragma once

#include "engine/request.hpp"
#include "ofi/object.hpp"

namespace netshm {

/// The flags of fi_inject and its relatives.
constexpr uint64_t kInjectCall = FI_INJECT | kSilent;
constexpr uint64_t kPeekFlags = FI_PEEK | FI_CLAIM | FI_DISCARD;

/// Passes on an application's operation flags, but refuses the bit that we use for kSilent.
inline uint64_t user_flags(uint64_t flags) {
  allow_flags(flags, ~kSilent, "data transfer");
  return flags;
}

/// These two throw if the request is bad, and drop the flags that mean nothing to it.
void check_receive(Request& request);
void check_transmit(Request& request, size_t max_size, size_t inject_size);

/// The array of a call, which may be null only if it is empty.
template <class T>
std::span<const T> array_of(const T* items, size_t count, const char* name) {
  if (count > limits::kIovecs)
    fail(FI_EINVAL, "{} has {} entries; the limit is {}", name, count, limits::kIovecs);
  if (count > 0) required(items, name);
  return {items, count};
}

}  // namespace netshm
