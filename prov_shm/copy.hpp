// The ways to copy into and out of shared memory. On processors other than x86-64 each is a memcpy.
#pragma once

#include "core/base/bytes.hpp"

namespace netshm::shm {

/// Which is quickest between two cores depends on the processor and on where the cores are, and
/// they differ up to fourfold. CopyChoice finds out.
enum class CopyWay : uint32_t {
  string,     // the processor's own string instruction
  vectors,    // a loop of AVX2 loads and stores, if it has those
  streaming,  // non-temporal stores, which go past the caches and need not fetch their lines
};

/// Up to this size the first two are both memcpy.
constexpr size_t kLongestByLibrary = 2 * kKiB;

/// `head` ends at `to`, which starts a line, and `body` follows. The rest of the first and of the
/// last line may be overwritten. The bytes are visible before any later store.
void copy_in(CopyWay way, std::byte* to, Bytes head, Bytes body) noexcept;
/// For bytes that were copied in that way. It may be any number, as it comes from the peer.
CopyFunction* copy_out_for(CopyWay way) noexcept;
/// Returns once the stores before it have taken their lines, so that a copy can be timed.
void await_stores() noexcept;

inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));  // the builtin needs a -march
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace netshm::shm
