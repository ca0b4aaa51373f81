#pragma once

namespace netshm {

/// For the operands of `&&` and `||` on a fast path. GCC applies [[likely]] to the last one alone,
/// and lays the others out as taken branches, of which a processor can follow only one in a cycle.
[[gnu::always_inline]] constexpr bool likely(bool condition) {
  return __builtin_expect(static_cast<long>(condition), 1) != 0;
}
[[gnu::always_inline]] constexpr bool unlikely(bool condition) {
  return __builtin_expect(static_cast<long>(condition), 0) != 0;
}

}  // namespace netshm
