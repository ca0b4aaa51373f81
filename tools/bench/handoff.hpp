// Cache lines that the two ranks of a Duel pass between them, without any provider.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace netshm::tool {

/// Cores are near when they have a cache in common, and a line passes between them this fast.
/// In a virtual machine, that changes from one moment to the next.
inline bool is_near(double handoff_nanoseconds) { return handoff_nanoseconds < 150; }

/// It is made before the ranks are forked. Both make the same calls, each with its own index.
class Handoff {
 public:
  Handoff();
  Handoff(const Handoff&) = delete;
  ~Handoff();

  /// Waits for the other rank, and calls `idle` meanwhile.
  void meet(size_t index, const std::function<void()>& idle);
  /// The same, and returns what the first rank passed. Another meeting must come before the next.
  bool agree(size_t index, bool answer, const std::function<void()>& idle);
  /// The nanoseconds that a line takes one way, by a ping-pong of some tens of microseconds.
  double measure(size_t index);

 private:
  struct Lines;
  void announce(size_t index);
  bool has_followed(size_t index) const;

  Lines* lines_;
  uint64_t count_ = 0;
};

}  // namespace netshm::tool
