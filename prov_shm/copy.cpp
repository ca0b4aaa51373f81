#include "prov_shm/copy.hpp"

#include <array>

#include "peer_api/channel.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace netshm::shm {

#ifdef __x86_64__
namespace {

[[gnu::target("avx2"), gnu::always_inline]] inline void move_line(std::byte* to,
                                                                  const std::byte* from) {
  const auto* in = reinterpret_cast<const __m256i*>(from);
  auto* out = reinterpret_cast<__m256i*>(to);
  const __m256i low = _mm256_loadu_si256(in);
  const __m256i high = _mm256_loadu_si256(in + 1);
  _mm256_storeu_si256(out, low);
  _mm256_storeu_si256(out + 1, high);
  asm("" : : : "memory");  // or the compiler turns a loop of these into memcpy again
}

[[gnu::target("avx2")]] void* copy_by_avx2(void* to, const void* from, size_t size) {
  auto* out = static_cast<std::byte*>(to);
  const auto* in = static_cast<const std::byte*>(from);
  const size_t last = size - kCacheLine;
  move_line(out, in);
  for (size_t at = kCacheLine - uintptr_t(to) % kCacheLine; at < last; at += kCacheLine)
    move_line(out + at, in + at);
  move_line(out + last, in + last);
  return to;
}

void stream_lines(std::byte* to, const std::byte* from, size_t size) {
  for (size_t at = 0; at < size; at += sizeof(__m128i))
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at), load<__m128i>(from + at));
}

void* copy_by_vectors(void* to, const void* from, size_t size) noexcept {
  const bool own = size > kLongestByLibrary && __builtin_cpu_supports("avx2");
  return own ? copy_by_avx2(to, from, size) : std::memcpy(to, from, size);
}

void* copy_by_string(void* to, const void* from, size_t size) noexcept {
  // AMD's cores fall to a tenth of their speed if the target lies just beyond the source, modulo a
  // page.
  const uintptr_t lead = (uintptr_t(to) - uintptr_t(from)) % (4 * kKiB);
  if (size <= kLongestByLibrary || (lead > 0 && lead < 32)) return copy_by_vectors(to, from, size);
  void* out = to;
  asm volatile("rep movsb" : "+D"(out), "+S"(from), "+c"(size) : : "memory");
  return to;
}

// Only whole lines are written, since one ordinary store would have to fetch its line.
void copy_streaming(std::byte* to, Bytes head, Bytes body) noexcept {
  const size_t whole = body.size() / kCacheLine * kCacheLine;
  stream_lines(to, body.data(), whole);
  std::array<std::byte, round_up(kLongestHead, kCacheLine)> edge{};
  const size_t lead = round_up(head.size(), kCacheLine);
  copy_bytes(edge.data() + lead - head.size(), head);
  stream_lines(to - lead, edge.data(), lead);
  copy_bytes(edge.data(), body.subspan(whole));
  stream_lines(to + whole, edge.data(), round_up(body.size() - whole, kCacheLine));
  _mm_sfence();
}

}  // namespace

void copy_in(CopyWay way, std::byte* to, Bytes head, Bytes body) noexcept {
  if (way == CopyWay::streaming) return copy_streaming(to, head, body);
  copy_bytes(to - head.size(), head);
  copy_bytes(to, body, copy_out_for(way));
}
CopyFunction* copy_out_for(CopyWay way) noexcept {
  return way == CopyWay::vectors ? copy_by_vectors : copy_by_string;
}
void await_stores() noexcept { _mm_mfence(); }

#else

void copy_in(CopyWay /*way*/, std::byte* to, Bytes head, Bytes body) noexcept {
  copy_bytes(to - head.size(), head);
  copy_bytes(to, body);
}
CopyFunction* copy_out_for(CopyWay /*way*/) noexcept { return std::memcpy; }
void await_stores() noexcept {}

#endif

}  // namespace netshm::shm
