#pragma once

#include "prov_efa_like/reliable/packet_cipher.hpp"

namespace netshm::net {

/// Numbers the packets of one subflow and hands them to the device. They all leave by emit().
class PacketWriter {
 public:
  /// The packets of a burst, whose headers are in DeviceState until the next burst.
  struct Written {
    int error;  // as from Device::send
    std::span<const PacketHeader> headers;
  };

  PacketWriter(DeviceState& device_state, const Route& route, unsigned subflow)
      : device_state_(device_state), route_(route), next_number_(first_number_of(subflow)) {}

  /// `cipher` is null unless the connection is encrypted.
  void establish(PacketCipher* cipher) { cipher_ = cipher; }
  PacketCipher* cipher() const { return cipher_; }
  /// What a packet needs beside its payload.
  size_t overhead() const { return sizeof(PacketHeader) + (cipher_ ? PacketCipher::kTrailer : 0); }
  PacketNumber next_number() const { return next_number_; }

  /// A packet that the device does not take counts as lost.
  void send_control(const PacketHeader& head, Bytes payload) {
    send_control(head, payload, route_);
  }
  void send_control(PacketHeader head, Bytes payload, const Route& route);
  /// Sends the start of `bytes`, in packets of `segment` bytes like `head`, whose offset is that of
  /// the stream's position 0. The last gets `last_flags` too.
  Written send_data(const PacketHeader& head, uint8_t last_flags, SendBuffer& buffer, Range bytes,
                    size_t segment);

 private:
  /// The first part of each datagram is its PacketHeader.
  int emit(const Route& route, Burst burst) {
    burst.from = route.local;
    if (route.single_path) burst.path = 0;
    Device& device = device_state_.device;
    return cipher_ ? device.send(cipher_->seal(burst)) : device.send(burst);
  }

  DeviceState& device_state_;
  const Route& route_;
  PacketNumber next_number_;
  PacketCipher* cipher_ = nullptr;
};

}  // namespace netshm::net
