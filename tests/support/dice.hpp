#pragma once

#include <bit>
#include <cstdlib>
#include <initializer_list>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/base/clock.hpp"

namespace netshm::test {

/// Seeded randomness (SplitMix64). Unlike the standard distributions, it gives the same numbers
/// with every compiler, so a seed replays anywhere.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  uint64_t word() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }
  uint64_t below(uint64_t bound) { return word() % bound; }
  bool one_in(uint64_t odds) { return below(odds) == 0; }
  bool percent(unsigned chance) { return chance > 0 && below(100) < chance; }
  Duration up_to(Duration most) { return Duration(below(most.count() + 1)); }
  /// Every order of magnitude is about as likely as every other.
  size_t size_up_to(size_t most) {
    return below(std::min(most, size_t{1} << below(std::bit_width(most) + 1)) + 1);
  }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  std::vector<std::byte> bytes(size_t size) {
    std::vector<std::byte> result(round_up(size, 8));
    for (size_t i = 0; i < size; i += 8) store(&result[i], word());
    result.resize(size);
    return result;
  }

 private:
  uint64_t state_;
};

/// Unlike std::equal, this is quick without optimisation.
inline bool same_bytes(Bytes one, Bytes other) {
  return one.size() == other.size() &&
         (one.empty() || std::memcmp(one.data(), other.data(), one.size()) == 0);
}

}  // namespace netshm::test
