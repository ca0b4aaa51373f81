#pragma once

#include <memory>
#include <vector>

#include "prov_efa_like/device/device.hpp"
#include "prov_efa_like/reliable/flight.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {

/// Divides what the device can buffer among those who are sending to it, so that many senders into
/// one receiver neither lose packets nor starve each other.
class FairShare {
 public:
  explicit FairShare(size_t bytes) : bytes_(bytes), window_(std::min(bytes, kStreamWindow)) {}

  /// `mark` is the sender's own.
  void note(uint32_t& mark, size_t bytes) {
    if (std::exchange(mark, round_) != round_) window_ = std::min(window_, bytes_ / ++senders_);
    arrived_ += bytes;
    if (arrived_ < 2 * bytes_) return;
    window_ = std::min(bytes_ / std::exchange(senders_, 0), kStreamWindow);
    arrived_ = 0;
    ++round_;
  }
  size_t window() const { return window_; }

 private:
  const size_t bytes_;
  size_t window_;
  size_t arrived_ = 0;
  uint32_t round_ = 1;
  uint32_t senders_ = 0;  // in this round
};

/// What the connections of one device share.
class Commons {
 public:
  static constexpr size_t kMostDatagrams = 64;  // of a burst
  static constexpr size_t kMostParts = 512;

  Commons(Device& own_device, Duration timeout)
      : device(own_device), share(device.traits().receive_window), peer_timeout(timeout) {
    idle_flights_.reserve(kIdleFlights);
  }

  std::unique_ptr<Flight> take_flight() {
    if (idle_flights_.empty()) return std::make_unique<Flight>(copies);
    auto flight = std::move(idle_flights_.back());
    idle_flights_.pop_back();
    return flight;
  }
  /// Its buffer must be empty.
  void give_back(std::unique_ptr<Flight> flight) {
    flight->forget();
    if (idle_flights_.size() < kIdleFlights) idle_flights_.push_back(std::move(flight));
  }

  /// One datagram.
  int send(const Address& to, unsigned path, Bytes head, Bytes rest = {}) {
    const std::array<iovec, 2> both = {{{const_cast<std::byte*>(head.data()), head.size()},
                                        {const_cast<std::byte*>(rest.data()), rest.size()}}};
    const uint16_t end = rest.empty() ? 1 : 2;
    return device.send({to,
                        path % device.traits().paths,
                        head.size() + rest.size(),
                        {both.data(), end},
                        {&end, 1}});
  }

  Device& device;
  FairShare share;
  const Duration peer_timeout;  // zero for never
  BufferPool copies;
  BufferPool early_bytes;
  uint64_t retransmissions = 0;

  // Where a burst is put together.
  std::array<PacketHeader, kMostDatagrams> headers;
  std::array<uint16_t, kMostDatagrams> ends;
  std::array<iovec, kMostParts> parts;

 private:
  static constexpr size_t kIdleFlights = 32;
  std::vector<std::unique_ptr<Flight>> idle_flights_;
};

}  // namespace netshm::net
