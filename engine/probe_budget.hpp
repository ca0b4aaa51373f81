#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace netshm {

/// Shares a keepalive's probes among the network peers that are awaited. While those are few, each
/// is probed every time. Otherwise they take turns, and each gets one in kMostRounds.
class ProbeBudget {
 public:
  static constexpr size_t kLeastProbes = 48;
  static constexpr size_t kMostRounds = 25;

  /// Begins a keepalive, at which so many peers are awaited.
  void begin_round(size_t awaited) {
    ++round_;
    left_ = std::max(kLeastProbes, divide_up(awaited, kMostRounds));
    rounds_per_probe_ = std::max<size_t>(divide_up(awaited, left_), 1);
  }

  /// Whether to probe a peer now. `probed_in` is the peer's own, and starts at 0.
  bool takes(uint64_t& probed_in) {
    if (left_ == 0 || round_ - probed_in < rounds_per_probe_) return false;
    probed_in = round_;
    --left_;
    return true;
  }

 private:
  static size_t divide_up(size_t whole, size_t part) { return (whole + part - 1) / part; }

  uint64_t round_ = kMostRounds;
  size_t rounds_per_probe_ = 1;
  size_t left_ = 0;
};

}  // namespace netshm
