#pragma once

#include "core/base/io_list.hpp"
#include "prov_efa_like/reliable/packet_cipher.hpp"
#include "prov_efa_like/tcp/link.hpp"

namespace netshm::net {

/// Takes the place of the device for a subflow whose datagrams do not pass.
class Tunnel {
 public:
  /// Null if there is no link now, and the packet is then lost.
  virtual TcpLink* link() noexcept = 0;

 protected:
  ~Tunnel() = default;
};

/// Numbers the packets of one subflow, seals them, and hands them to the device or to a TCP link.
class PacketWriter {
 public:
  /// The packets of a burst.
  struct Written {
    int error;  // as from Device::send
    PacketNumber first_number;
    std::span<const uint16_t> payloads;  // their sizes, valid until the next burst
  };

  PacketWriter(DeviceState& device_state, const Route& route, unsigned subflow)
      : device_state_(device_state), route_(route), next_number_(first_number_of(subflow)) {}

  /// `cipher` is null unless the connection is encrypted.
  void establish(PacketCipher* cipher) { cipher_ = cipher; }
  PacketCipher* cipher() const { return cipher_; }
  /// What a packet needs beside its payload.
  size_t overhead() const { return sizeof(PacketHeader) + (cipher_ ? PacketCipher::kTrailer : 0); }
  PacketNumber next_number() const { return next_number_; }

  const Route& route() const { return route_; }
  Tunnel* tunnel() const { return tunnel_; }
  void set_tunnel(Tunnel* tunnel) { tunnel_ = tunnel; }

  /// A packet that the device does not take counts as lost. `to_silent` is as in a Burst.
  void send_control(const PacketHeader& head, Bytes payload, bool to_silent = false) {
    if (!tunnel_) return send_datagram(head, payload, route_, to_silent);
    std::array<iovec, 2> parts{{{}, {const_cast<std::byte*>(payload.data()), payload.size()}}};
    if (TcpLink* link = tunnel_->link()) send_on(*link, head, parts);
  }
  /// The same, but never through the tunnel.
  void send_datagram(PacketHeader head, Bytes payload, const Route& route, bool to_silent = false) {
    number(head, payload.size());
    const std::array<iovec, 2> parts = {
        {{&head, sizeof head}, {const_cast<std::byte*>(payload.data()), payload.size()}}};
    const uint16_t end = payload.empty() ? 1 : 2;
    emit(route, {.to = route.remote,
                 .path = head.path % device_state_.device.traits().paths,
                 .segment = head.size,
                 .parts = {parts.data(), end},
                 .ends = {&end, 1},
                 .to_silent = to_silent});
  }
  /// The payload is in all parts but the first, which is free for the header.
  void send_on(TcpLink& link, PacketHeader head, std::span<iovec> parts) {
    parts[0] = {&head, sizeof head};
    number(head, size_of(parts.subspan(1)));
    const auto end = static_cast<uint16_t>(parts.size());
    const Burst burst{route_.remote, 0, head.size, parts, {&end, 1}};
    link.send_packet(cipher_ ? cipher_->seal(burst).parts : burst.parts);
  }
  /// Gives a header its size and its number.
  void number(PacketHeader& head, size_t payload) {
    head.size = static_cast<uint16_t>(overhead() + payload);
    head.number = next_number_++;
  }
  /// Sends the start of `bytes`, in packets of `segment` bytes like `head`, whose offset is that of
  /// the stream's position 0. The last gets `last_flags` too.
  Written send_data(const PacketHeader& head, uint8_t last_flags, SendBuffer& buffer, Range bytes,
                    size_t segment) {
    NETSHM_ASSERT(bytes.size() > 0 && bytes.size() <= segment * DeviceState::kMostDatagrams);
    DeviceState& room = device_state_;
    SendBuffer::Reader reader(buffer, bytes.begin);
    size_t datagrams = 0;
    size_t parts = 0;
    uint64_t position = bytes.begin;
    for (bool more = true; more;) {
      std::byte* const gap = reader.gap();
      auto* const place = gap ? gap : reinterpret_cast<std::byte*>(&room.headers[datagrams]);
      room.parts[parts++] = {place, sizeof head};
      const uint64_t start = position;
      const uint64_t end = std::min<uint64_t>(start + segment, bytes.end);
      while (position < end && parts < DeviceState::kMostParts) {
        position += (room.parts[parts++] = reader.next(end - position)).iov_len;
      }
      more = position < bytes.end && parts + 2 <= DeviceState::kMostParts;
      // Field by field: to copy a header that was just changed would stall on its narrow stores.
      store(place, head);
      store<uint8_t>(place + offsetof(PacketHeader, flags), head.flags | (more ? 0 : last_flags));
      store<uint16_t>(place + offsetof(PacketHeader, size), overhead() + position - start);
      store(place + offsetof(PacketHeader, number), next_number_++);
      store(place + offsetof(PacketHeader, offset), head.offset + start);
      room.payloads[datagrams] = static_cast<uint16_t>(position - start);
      room.ends[datagrams++] = static_cast<uint16_t>(parts);
    }
    if (position == buffer.end()) buffer.end_packet();
    const Burst burst{route_.remote, head.path, overhead() + segment,
                      std::span(room.parts).first(parts), std::span(room.ends).first(datagrams)};
    return {emit(route_, burst), next_number_ - datagrams, {room.payloads.data(), datagrams}};
  }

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
  Tunnel* tunnel_ = nullptr;
};

}  // namespace netshm::net
