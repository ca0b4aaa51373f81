// A router's port with a drop-tail queue. The simulation and the shaped link share this model.
#pragma once

#include <cstdint>
#include <optional>

#include "core/base/clock.hpp"

namespace netshm::test {

inline Duration time_on_link(size_t bytes, double mbit) {
  return Duration(static_cast<Duration::rep>(static_cast<double>(bytes) * 8000 / mbit));
}

class Bottleneck {
 public:
  struct Shape {
    double mbit = 100;
    size_t queue = 1'000'000;  // bytes
    /// Above this it marks a packet that allows ECN, and drops any other, as RFC 3168 says.
    size_t mark_above = SIZE_MAX;
  };
  struct Passage {
    Time leaves;
    bool marked;
  };
  /// Of one kind of traffic.
  struct Counts {
    size_t packets = 0;  // that passed
    size_t bytes = 0;
    size_t drops = 0;
    size_t marks = 0;
    Duration queued{};  // summed over the packets

    double loss() const {
      return static_cast<double>(drops) / static_cast<double>(packets + drops);
    }
    Duration mean_delay() const { return queued / std::max<int64_t>(packets, 1); }
  };

  explicit Bottleneck(Shape shape) : shape_(shape) {}

  /// Returns nothing if the packet is dropped.
  std::optional<Passage> admit(Time now, size_t size, bool allows_ecn, Counts& counts) {
    const Duration wait = std::max(free_at_ - now, Duration{});
    const auto backlog = static_cast<size_t>(static_cast<double>(wait / 1ns) * shape_.mbit / 8000);
    const bool marked = backlog > shape_.mark_above;
    if (backlog + size > shape_.queue || (marked && !allows_ecn)) {
      ++counts.drops;
      return {};
    }
    ++counts.packets;
    counts.bytes += size;
    counts.marks += marked;
    counts.queued += wait;
    free_at_ = now + wait + time_on_link(size, shape_.mbit);
    return Passage{free_at_, marked};
  }

 private:
  Shape shape_;
  Time free_at_;
};

}  // namespace netshm::test
