#pragma once

#include "prov_efa_like/reliable/device_state.hpp"

namespace netshm::net {

/// Numbers the packets of one connection and hands them to the device. They all leave by emit().
class PacketWriter {
 public:
  /// The packets of a burst, whose headers are in DeviceState until the next burst.
  struct Written {
    int error;  // as from Device::send
    std::span<const PacketHeader> headers;
  };

  PacketWriter(DeviceState& device_state, const Address& locator)
      : device_state_(device_state), locator_(locator) {}

  /// Each packet ends in `trailer` more bytes, which its size counts and emit() must add.
  void establish(size_t trailer) { trailer_ = static_cast<uint8_t>(trailer); }
  /// What a packet needs beside its payload.
  size_t overhead() const { return sizeof(PacketHeader) + trailer_; }
  PacketNumber next_number() const { return next_number_; }

  /// A packet that the device does not take counts as lost.
  void send_control(PacketHeader head, Bytes payload);
  /// Sends the start of `bytes`, in packets of `segment` bytes like `head`, whose offset is that of
  /// the stream's position 0. The last gets `last_flags` too.
  Written send_data(const PacketHeader& head, uint8_t last_flags, const SendBuffer& buffer,
                    Range bytes, size_t segment);

 private:
  /// The first part of each datagram is its PacketHeader.
  int emit(const Burst& burst) { return device_state_.device.send(burst); }

  DeviceState& device_state_;
  const Address& locator_;
  PacketNumber next_number_ = kFirstPacketNumber;
  uint8_t trailer_ = 0;
};

}  // namespace netshm::net
