// The classes of the histogram of message sizes. The `netshm` command uses this too.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace netshm::size_classes {

constexpr size_t kCount = 11;
using Histogram = std::array<uint64_t, kCount>;

/// 64 B, 256 B, 1 KiB and so on. The last class has all that is longer too.
constexpr size_t largest_of(size_t index) { return size_t{64} << 2 * index; }

constexpr size_t index_of(size_t size) {
  if (size <= largest_of(0)) return 0;
  return std::min<size_t>((std::bit_width(size - 1) - 5) / 2, kCount - 1);
}
static_assert(index_of(65) == 1 && index_of(largest_of(1)) == 1 && index_of(257) == 2);

}  // namespace netshm::size_classes
