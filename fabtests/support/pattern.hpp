// Payloads in which a lost, moved or foreign byte shows.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <span>
#include <vector>

namespace fabtest {

using Bytes = std::vector<uint8_t>;

void fill_pattern(std::span<uint8_t> bytes, uint64_t seed);

// A shorter pattern is a prefix of a longer one with the same seed.
Bytes pattern(uint64_t seed, size_t size);

testing::AssertionResult holds_pattern(std::span<const uint8_t> bytes, uint64_t seed);
testing::AssertionResult holds_only(std::span<const uint8_t> bytes, uint8_t value);
testing::AssertionResult same_bytes(std::span<const uint8_t> actual,
                                    std::span<const uint8_t> expected);

}  // namespace fabtest
