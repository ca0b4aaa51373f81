#include "prov_shm/distance.hpp"

#include <array>

#include "core/base/bytes.hpp"

#ifdef __x86_64__
#include <x86intrin.h>
#endif

namespace netshm::shm {

#ifdef __x86_64__
namespace {

Distance::Ticks ticks_after_loads() {
  _mm_lfence();
  const auto ticks = static_cast<Distance::Ticks>(__rdtsc());
  _mm_lfence();
  return ticks;
}

/// Less what the timing itself takes.
Distance::Ticks time_load(const std::atomic<uint32_t>& word, uint32_t& value) {
  const Distance::Ticks start = ticks_after_loads();
  value = word.load(std::memory_order_acquire);
  const Distance::Ticks loaded = ticks_after_loads();
  return (loaded - start) - (ticks_after_loads() - loaded);
}

/// Measured once in a process. Threads that race each measure it, and either result will do.
Distance::Ticks time_of_memory() {
  static constinit std::atomic<Distance::Ticks> known = 0;
  if (const Distance::Ticks ticks = known.load(std::memory_order_relaxed)) return ticks;
  struct alignas(2 * kCacheLine) {
    std::atomic<uint32_t> word = 0;
  } line;
  std::array<Distance::Ticks, 15> samples{};
  for (Distance::Ticks& sample : samples) {
    _mm_clflush(&line);
    _mm_mfence();
    uint32_t value = 0;
    sample = time_load(line.word, value);
  }
  std::ranges::sort(samples);
  return known = std::max<Distance::Ticks>(samples[samples.size() / 2], 1);
}

}  // namespace

uint32_t Distance::timed_load(const std::atomic<uint32_t>& word, uint32_t known) {
  uint32_t value = 0;
  const Ticks ticks = time_load(word, value);
  if (value == known) return value;
  vote(ticks, time_of_memory());
  loads_until_trial_ = kLoadsBetweenTrials;
  return value;
}

#else

// Without streaming stores the answer would change nothing, so all cores count as near.
uint32_t Distance::timed_load(const std::atomic<uint32_t>& word, uint32_t /*known*/) {
  loads_until_trial_ = UINT32_MAX;
  return word.load(std::memory_order_acquire);
}

#endif

}  // namespace netshm::shm
