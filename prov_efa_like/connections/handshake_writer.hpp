#pragma once

#include "peer_api/provider.hpp"
#include "prov_efa_like/connections/connection.hpp"
#include "prov_efa_like/connections/detours.hpp"
#include "prov_efa_like/connections/rail_set.hpp"

namespace netshm::net {

/// Puts what this context says of itself into handshake packets, signs them and sends them.
class HandshakeWriter {
 public:
  HandshakeWriter(const RailSet& rails, Admission& admission, const EndpointConfig& config,
                  uint8_t context, uint32_t features, Duration keepalive_period);

  /// The time since this incarnation began.
  Duration age(Time now) const { return now - born_; }
  /// The round trip that `reply` shows by its echo of our age, or zero if it has none.
  Duration round_trip_of(const Handshake& reply, Time now) const;

  /// Returns an error as Device::send does.
  int hello(const Connection& connection, const Detours& detours, uint32_t echoed_age_us);
  void welcome(const Connection& connection, const ReceivedHandshake& hello);
  /// It also takes the connection's lead subflow, as a detour.
  void inquiry(const Connection& connection, const Detours& detours, unsigned path);

  // These answer a packet and keep no state. All but a refusal are signed as that packet was.
  void challenge(const ReceivedHandshake& hello, uint64_t cookie);
  void redirect(const ReceivedHandshake& hello, const Address& locator);
  void reset(const ReceivedHandshake& inquiry);
  void refuse(const ReceivedHandshake& question, Handshake::Refusal reason);

  /// The `echoed_age_us` of a packet that answers `question` at once.
  static uint32_t echoed_age_of(const Handshake& question) {
    return std::max(static_cast<uint32_t>(question.age_ns / 1000), 1U);
  }

 private:
  Handshake packet(PacketType type, unsigned path) const;
  Handshake packet_of(const Connection& connection, PacketType type, unsigned path) const;
  Handshake reply_to(const Handshake& hello, PacketType type) const;
  /// In a datagram on the first rail, unless there is a link or a detour.
  struct Way {
    const Route& route;
    TcpLink* link = nullptr;
    std::optional<Detour> detour;
  };
  static Way back_to(const ReceivedHandshake& question) {
    return {question.route, question.link, question.detour};
  }
  int send(Handshake packet, const Pass& pass, const Way& way,
           std::span<const WireRail> rails = {});
  int emit(Bytes packet, const Way& way);

  DeviceState& device_state_;
  Admission& admission_;
  const std::span<const WireRail> other_rails_;
  const Time born_;
  const Handshake common_;  // the fields that never change
};

}  // namespace netshm::net
