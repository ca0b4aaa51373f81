// How long a round trip takes, and how much may be under way.
#pragma once

#include <algorithm>

#include "core/clock.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {

/// A receiver may wait this long for a reply to carry its acknowledgement.
constexpr Duration kAckDelay = 20us;

/// As in RFC 9002, with timers for microsecond round trips.
class RoundTrip {
 public:
  void sample(Duration time) {
    // Most long samples only say that a process was away. A long path still wins within some tens.
    time = std::min(time, 4 * smoothed_);
    variation_ += (std::chrono::abs(time - smoothed_) - variation_) / 4;
    smoothed_ = std::max<Duration>(smoothed_ + (time - smoothed_) / 8, 1us);
  }
  Duration smoothed() const { return smoothed_; }
  /// After this, a packet that a later one has overtaken is lost.
  Duration loss_delay() const { return smoothed_ + std::max(smoothed_ / 8, variation_); }
  /// After this much silence a probe goes out. That is cheap, so it errs on the early side.
  Duration probe_timeout() const { return smoothed_ + 4 * variation_ + 2 * kAckDelay; }

 private:
  Duration smoothed_ = 100us;
  Duration variation_ = 25us;
};

/// Additive increase and multiplicative decrease, in bytes. Receivers divide their own buffers
/// among their senders, so this is for the network between. A full queue there loses many packets
/// at once; a rare loss is more likely a bad link, which slowing down would not mend.
class CongestionWindow {
 public:
  size_t size(size_t segment) const { return std::max(size_, 2 * segment); }

  void on_acked(size_t packets, size_t bytes, size_t segment, bool limited) {
    count(packets, 0);
    if (!limited) return;
    size_ = this->size(segment);
    size_ += size_ < threshold_ ? bytes : std::max<size_t>(2 * segment * bytes / size_, 1);
    size_ = std::min(size_, kStreamWindow);
  }

  /// `sent` is when the newest of the lost packets left.
  void on_lost(size_t packets, Time sent, Time now) {
    count(0, packets);
    if (sent <= reduced_at_) return;  // once in a round trip
    reduced_at_ = now;
    const bool congested = recently_lost_ >= 4 && recently_lost_ * 25 > recent_;
    size_ = threshold_ = std::max(congested ? size_ / 10 * 7 : size_ - size_ / 32, kSmallest);
  }

 private:
  static constexpr size_t kSmallest = 8 * kKiB;

  void count(size_t acked, size_t lost) {
    recently_lost_ += lost;
    for (recent_ += acked + lost; recent_ > 512; recent_ /= 2) recently_lost_ /= 2;
  }

  size_t size_ = 64 * kKiB;
  size_t threshold_ = kStreamWindow;
  size_t recent_ = 0;  // packets
  size_t recently_lost_ = 0;
  Time reduced_at_;
};

}  // namespace netshm::net
