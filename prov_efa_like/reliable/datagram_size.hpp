#pragma once

#include "prov_efa_like/device/device.hpp"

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
  DatagramSize(const Device::Traits& traits, size_t largest, size_t overhead);

  size_t datagram() const { return datagram_; }
  size_t segment() const { return datagram_ - overhead_; }
  /// The payload of the longest burst.
  size_t burst() const { return segment() * burst_datagrams_; }

  /// No datagram above `size` gets through. Returns whether there is a smaller size to try.
  bool limit(size_t size, Time now);
  /// A round of losses has brought no progress, and `segment` was the longest of the lost.
  void on_fruitless_loss(size_t segment, Time now);
  void on_progress() { strikes_ = 0; }
  unsigned strikes() const { return strikes_; }

  /// The device is full, which says nothing about sizes. Returns when to try again at the latest.
  Time on_full(Time now);
  /// The host has dropped a burst of this payload. Returns when to try again.
  Time on_refused(size_t bytes, Time now);
  void on_sent(Time now) {
    refusals_ = 0;
    if (now >= grow_at_) [[unlikely]]
      grow(now);
  }

 private:
  void use(size_t size);
  size_t longest_burst() const;
  void grow(Time now);

  const Device::Traits* traits_ = nullptr;
  Time grow_at_ = kNever;
  uint16_t largest_ = 0;
  uint16_t datagram_ = 0;
  uint8_t overhead_ = 0;
  uint8_t burst_datagrams_ = 1;
  uint8_t strikes_ = 0;
  uint8_t refusals_ = 0;  // in a row
};

}  // namespace netshm::net
