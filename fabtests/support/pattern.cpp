#include "fabtests/support/pattern.hpp"

#include <algorithm>
#include <cstring>

namespace fabtest {

void fill_pattern(std::span<uint8_t> bytes, uint64_t seed) {
  uint64_t state = (seed + 1) * 0x9e3779b97f4a7c15;
  const auto next = [&state] {
    state = state * 6364136223846793005 + 1442695040888963407;
    return state ^ (state >> 32);
  };
  size_t at = 0;
  uint64_t word = next();
  for (; at + sizeof word <= bytes.size(); at += sizeof word, word = next()) {
    memcpy(&bytes[at], &word, sizeof word);
  }
  if (at < bytes.size()) memcpy(&bytes[at], &word, bytes.size() - at);
}

Bytes pattern(uint64_t seed, size_t size) {
  Bytes bytes(size);
  fill_pattern(bytes, seed);
  return bytes;
}

testing::AssertionResult holds_pattern(std::span<const uint8_t> bytes, uint64_t seed) {
  return same_bytes(bytes, pattern(seed, bytes.size()));
}

testing::AssertionResult holds_only(std::span<const uint8_t> bytes, uint8_t value) {
  return same_bytes(bytes, Bytes(bytes.size(), value));
}

testing::AssertionResult same_bytes(std::span<const uint8_t> actual,
                                    std::span<const uint8_t> expected) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  if (actual.empty() || memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return testing::AssertionSuccess();
  }
  const auto [got, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  return testing::AssertionFailure() << "byte " << got - actual.begin() << " of " << actual.size()
                                     << " is " << +*got << ", not " << +*wanted;
}

}  // namespace fabtest
