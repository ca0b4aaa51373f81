// Payloads for --verify.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace netshm::tool {

/// Writes bytes that depend on the seed and on their offset.
void fill_pattern(std::span<std::byte> data, uint64_t seed);

/// Throws, naming the first byte that differs from what fill_pattern writes.
void check_pattern(std::span<const std::byte> data, uint64_t seed);

}  // namespace netshm::tool
