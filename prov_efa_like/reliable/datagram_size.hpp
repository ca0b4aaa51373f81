#pragma once

#include "prov_efa_like/reliable/device_state.hpp"

namespace netshm::net {

/// How long a path's datagrams may be, and how many of them the device takes in one burst.
///
/// The size goes down a step on an ICMP error, or when data is lost again and again though probes
/// pass, which means a narrow hop that says nothing. The burst is halved when the device refuses it
/// repeatedly, which means a qdisc that is shorter. Both grow again by themselves.
class DatagramSize {
 public:
  DatagramSize() = default;
  /// `overhead` is what each datagram needs beside its payload.
  DatagramSize(const Device::Traits& traits, size_t largest, size_t overhead)
      : traits_(&traits),
        largest_(static_cast<uint16_t>(largest)),
        overhead_(static_cast<uint8_t>(overhead)) {
    NETSHM_ASSERT(largest <= UINT16_MAX && overhead <= UINT8_MAX && overhead < largest);
    use(largest);
  }

  size_t datagram() const { return datagram_; }
  size_t segment() const { return datagram_ - overhead_; }
  /// The payload of the longest burst.
  size_t burst() const { return segment() * burst_datagrams_; }

  /// No datagram above `size` gets through. Returns whether there is a smaller size to try.
  bool limit(size_t size, Time now) {
    if (!traits_) return false;  // an ICMP error for a hello
    const std::vector<size_t>& sizes = traits_->sizes;
    const auto fitting = std::ranges::find_if(sizes, [size](size_t next) { return next <= size; });
    if (fitting == sizes.end() || *fitting >= datagram_) return false;
    use(*fitting);
    strikes_ = 0;
    grow_at_ = now + kTimeBeforeGrowing;
    return true;
  }
  /// A round of losses has brought no progress, and `segment` was the longest of the lost.
  void on_fruitless_loss(size_t segment, Time now) {
    strikes_ += strikes_ < UINT8_MAX;
    // With a black hole already suspected, each further size gets fewer tries. Else a long path
    // could take the whole peer timeout to come down.
    if (strikes_ % kStrikesForShrinking == 0 && limit(segment + overhead_ - 1, now))
      strikes_ = kStrikesForShrinking - kStrikesForShrinkingAgain;
  }
  void on_progress() { strikes_ = 0; }
  unsigned strikes() const { return strikes_; }

  /// The device is full, which says nothing about sizes. Returns when to try again at the latest.
  Time on_full(Time now) {
    pauses_ += pauses_ < kMostDoublingsWhenBusy;
    return now + kFirstRetryWhenBusy * (1 << pauses_);
  }
  /// The host has dropped a burst of this payload. Returns when to try again.
  Time on_refused(size_t bytes, Time now) {
    const size_t datagrams = (bytes + segment() - 1) / segment();
    // One refusal only says that the queue is full for the moment.
    if (refusals_ > 0 && datagrams > 1) {
      burst_datagrams_ = static_cast<uint8_t>(datagrams / 2);
      if (grow_at_ == kNever) grow_at_ = now + kTimeBeforeLongerBursts;
    } else if (refusals_ + 1 >= kRefusalsForShrinking && limit(bytes + overhead_ - 1, now)) {
      refusals_ = pauses_ = 0;
    }
    refusals_ += refusals_ < UINT8_MAX;
    return on_full(now);
  }
  void on_sent(Time now) {
    refusals_ = pauses_ = 0;
    if (now >= grow_at_) [[unlikely]]
      grow(now);
  }

 private:
  static constexpr uint8_t kStrikesForShrinking = 5;
  static constexpr uint8_t kStrikesForShrinkingAgain = 3;
  static constexpr uint8_t kRefusalsForShrinking = 10;
  static constexpr Duration kTimeBeforeGrowing = 10s;
  static constexpr Duration kTimeBeforeLongerBursts = 10ms;
  static constexpr Duration kFirstRetryWhenBusy = 25us;
  static constexpr unsigned kMostDoublingsWhenBusy = 10;

  void use(size_t size) {
    datagram_ = static_cast<uint16_t>(size);
    burst_datagrams_ = static_cast<uint8_t>(longest_burst());
  }
  size_t longest_burst() const {
    return std::clamp<size_t>(traits_->burst_bytes / datagram_, 1,
                              std::min(traits_->burst_datagrams, DeviceState::kMostDatagrams));
  }
  void grow(Time now) {
    if (datagram_ < largest_) {
      if (strikes_ > 0) return;
      use(largest_);
    } else {
      burst_datagrams_ = static_cast<uint8_t>(std::min(burst_datagrams_ * 2UL, longest_burst()));
    }
    grow_at_ = burst_datagrams_ < longest_burst() ? now + kTimeBeforeLongerBursts : kNever;
  }

  const Device::Traits* traits_ = nullptr;
  Time grow_at_ = kNever;
  uint16_t largest_ = 0;
  uint16_t datagram_ = 0;
  uint8_t overhead_ = 0;
  uint8_t burst_datagrams_ = 1;
  uint8_t strikes_ = 0;
  uint8_t refusals_ = 0;  // these two since the last burst that left
  uint8_t pauses_ = 0;
};

}  // namespace netshm::net
