#include "prov_efa_like/connections/handshake_packet.hpp"

#include "core/base/limits.hpp"

namespace netshm::net {
namespace {

/// A reply goes to the datagram's source, whatever the packet says. The ports of paths other than 0
/// only send, so a packet from one is answered at the locator, if that is on the same host.
Address reply_address(const Handshake& packet, const Address& locator, const Arrival& arrival,
                      const Device& device, const AddressFormat& format) {
  if (arrival.source.empty()) return locator;
  const auto source = format.parse(arrival.source.data(), arrival.source.size());
  if (!source) return {};
  if (packet.path == 0 || arrival.link) return *source;
  return device.same_host(*source, locator) ? locator : Address{};
}

}  // namespace

std::optional<ReceivedHandshake> ReceivedHandshake::parse(Bytes bytes, const Arrival& arrival,
                                                          const Device& device,
                                                          const AddressFormat& format) {
  if (bytes.size() < offsetof(Handshake, from)) return {};
  ReceivedHandshake result;
  const Handshake& packet = result.packet;
  copy_bytes(&result.packet, bytes.first(std::min(bytes.size(), sizeof packet)));
  const auto address_in = [&](const WireAddress& wire) {
    return format.parse(wire.bytes.data(), std::min<size_t>(wire.size, wire.bytes.size()));
  };
  const auto locator = address_in(packet.locator);
  if (!locator) return {};
  result.locator = *locator;
  result.route = {reply_address(packet, *locator, arrival, device, format), arrival.local};
  result.link = arrival.link;

  if (packet.version != kProtocolVersion || packet.type == PacketType::refusal) return result;
  if (bytes.size() < sizeof packet + packet.rails * sizeof(WireRail)) return {};
  result.extension = bytes.subspan(sizeof packet);

  const auto name = address_in(packet.from);
  const auto destination = address_in(packet.to);
  if (!name || !destination || packet.from_context >= limits::kContexts) return {};
  result.sender = {name->with_token(Token::unknown), packet.from_context};
  result.destination = *destination;
  result.alias = *destination == device.address() ? 0 : destination->hash() | 1;
  if (packet.type == PacketType::challenge || packet.type == PacketType::redirect) return result;

  // Only the locator can be compared with the source, so the name must follow from it.
  const bool name_fits =
      packet.from_context == 0 ? *name == *locator : device.same_host(*name, *locator);
  if (!name_fits || packet.nonce == 0 || packet.largest_datagram < sizeof packet) return {};

  if (packet.rails >= kMostRails) return {};
  if (packet.rails > 0)
    result.rails = {{packet.network, packet.largest_datagram, WireAddress::of(*locator)}};
  for (size_t i = 0; i < packet.rails; ++i) {
    auto rail = load<WireRail>(&bytes[sizeof packet + i * sizeof(WireRail)]);
    const auto address = address_in(rail.address);
    if (!address || rail.largest_datagram < sizeof packet) return {};
    rail.address = WireAddress::of(*address);
    result.rails.push_back(rail);
  }
  return result;
}

bool ReceivedHandshake::authenticate(const Pass& candidate) {
  if (packet.credential != candidate.credential ||
      packet.signature != packet.signature_by(candidate.secret, extension)) {
    return false;
  }
  pass = candidate;
  if (packet.tells_token()) {
    // A peer must not claim Token::unknown, which would match every address at its port.
    const Token token{packet.masked_token ^ packet.mask_by(pass.secret)};
    sender.address = sender.address.with_token(stated_token(token));
  }
  return true;
}

PeerIdentity ReceivedHandshake::identity() const {
  const bool calls_us = packet.type == PacketType::hello;
  return {.token = sender.address.token(),
          .nonce = packet.nonce,
          .incarnation = packet.incarnation,
          .advertised = ContextAddress::Hash()(sender),
          .alias = calls_us ? alias : 0,
          .unproven = calls_us && (name_unproven() || detour)};
}

}  // namespace netshm::net
