// Payloads for --verify, and for the modifier `touch`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace netshm::tool {

/// Writes bytes that depend on the seed and on their offset.
void fill_pattern(std::span<std::byte> data, uint64_t seed);

/// Throws, naming the first byte that differs from what fill_pattern writes.
void check_pattern(std::span<const std::byte> data, uint64_t seed);

/// Writes every cache line, as an application does that packs a message.
void write_lines(std::span<std::byte> data);
/// Reads every cache line.
void read_lines(std::span<const std::byte> data);

}  // namespace netshm::tool
