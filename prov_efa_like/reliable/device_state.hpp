#pragma once

#include <memory>
#include <vector>

#include "prov_efa_like/device/device.hpp"
#include "prov_efa_like/reliable/flight.hpp"
#include "prov_efa_like/reliable/grants.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {

/// What the connections of one device share.
class DeviceState {
 public:
  static constexpr size_t kMostDatagrams = 64;  // of a burst
  static constexpr size_t kMostParts = 512;

  DeviceState(Device& own_device, Duration timeout)
      : device(own_device), grants(device.traits().receive_window), peer_timeout(timeout) {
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
  ReceiverGrants grants;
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
