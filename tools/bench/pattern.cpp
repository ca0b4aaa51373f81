#include "tools/bench/pattern.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

namespace netshm::tool {
namespace {

/// A piece of the pattern, small enough for the stack and large enough for memcpy to be quick.
class PatternBlock {
 public:
  static constexpr size_t kBytes = 256;

  PatternBlock(uint64_t seed, size_t offset) {
    constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;  // so no two words of a message are equal
    uint64_t word = (seed + 1) * 0xd1342543de82ef95 + offset / sizeof word * kOdd;
    for (uint64_t& each : words_) each = word += kOdd;
  }
  const std::byte* data() const { return reinterpret_cast<const std::byte*>(words_.data()); }

 private:
  std::array<uint64_t, kBytes / sizeof(uint64_t)> words_;
};

}  // namespace

void fill_pattern(std::span<std::byte> data, uint64_t seed) {
  for (size_t at = 0; at < data.size(); at += PatternBlock::kBytes) {
    memcpy(&data[at], PatternBlock(seed, at).data(),
           std::min(PatternBlock::kBytes, data.size() - at));
  }
}

void check_pattern(std::span<const std::byte> data, uint64_t seed) {
  for (size_t at = 0; at < data.size(); at += PatternBlock::kBytes) {
    const PatternBlock expected(seed, at);
    const auto piece = data.subspan(at, std::min(PatternBlock::kBytes, data.size() - at));
    if (memcmp(piece.data(), expected.data(), piece.size()) == 0) continue;
    const auto wrong = std::mismatch(piece.begin(), piece.end(), expected.data()).first;
    throw std::runtime_error(fmt::format("message {} is wrong at byte {} of {}", seed,
                                         at + (wrong - piece.begin()), data.size()));
  }
}

void write_lines(std::span<std::byte> data) {
  if (!data.empty()) memset(data.data(), std::to_integer<int>(data[0]) + 1, data.size());
}

void read_lines(std::span<const std::byte> data) {
  constexpr size_t kLine = 64;
  const volatile std::byte* bytes = data.data();
  for (size_t at = 0; at < data.size(); at += kLine) static_cast<void>(std::byte{bytes[at]});
}

}  // namespace netshm::tool
