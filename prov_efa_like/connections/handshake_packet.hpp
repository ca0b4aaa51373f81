// The packets of the handshake, and the checks that need no state. docs/internals/protocol.md
// specifies them.
#pragma once

#include "core/security/admission.hpp"
#include "prov_efa_like/connections/peer_identity.hpp"
#include "prov_efa_like/device/device.hpp"
#include "prov_efa_like/reliable/packet.hpp"

namespace netshm::net {

struct WireAddress {
  uint8_t size = 0;
  std::array<std::byte, 47> bytes{};

  static WireAddress of(const Address& address) {
    WireAddress wire{static_cast<uint8_t>(address.size())};
    copy_bytes(wire.bytes.data(), address.bytes());
    return wire;
  }
  Address unpacked() const { return Address(Bytes(bytes).first(size)); }
};

struct WireRail {
  uint32_t network = 0;  // a hash of its fabric's name
  uint32_t largest_datagram = 0;
  WireAddress address;
};

/// An extension may follow this packet, and the size and the signature cover it: first a WireRail
/// for each of `rails`, then whatever later features add. Only a caller that has returned a cookie
/// gets a reply with an extension, so no reply amplifies traffic towards a forged source.
struct Handshake {
  enum class Refusal : uint8_t {
    none,
    version,
    key,
    context,
    resources,
    encryption,
    name,
    address,
    token,
    user_key,
    is_public,
    tcp_only
  };

  // Features. A receiver ignores those that it does not know.
  static constexpr uint32_t kEncrypts = 1;
  static constexpr uint32_t kHasAes = 2;
  static constexpr uint32_t kHasTcp = 4;  // it listens at its port, on every rail

  // Flags.
  static constexpr uint8_t kBehindNat = 1;  // the peer sent its challenge to an address not our own
  static constexpr uint8_t kSinglePath = 2;  // see Route
  static constexpr uint8_t kDetour = 4;      // see detours.hpp

  PacketType type{};
  uint8_t version = kProtocolVersion;
  uint16_t size = sizeof(Handshake);
  Refusal refusal{};
  uint8_t path = 0;
  uint8_t from_context = 0;
  uint8_t to_context = 0;
  uint64_t nonce = 0;   // the sender's nonce for this connection
  uint64_t echo = 0;    // the receiver's nonce
  WireAddress locator;  // the sender's device; in a redirect, the device of the context asked for
  // Every version of the protocol keeps the fields above, so that it can refuse any other.

  WireAddress from;  // the sender's endpoint
  WireAddress to;    // the address to which the sender sent this packet
  uint64_t cookie = 0;
  uint64_t incarnation = 0;
  uint64_t age_ns = 0;  // of that incarnation
  uint32_t largest_datagram = 0;
  uint32_t inject_size = 0;
  uint32_t window = 0;
  uint32_t echoed_age_us = 0;  // the age in the packet just answered, or 0; gives a round trip
  uint32_t features = 0;
  uint32_t keepalive_ms = 0;  // the sender's period, if it turns out to need keepalives
  uint8_t flags = 0;
  uint8_t rails = 0;  // how many more devices the sender has
  Credential credential{};
  uint8_t unused = 0;
  uint32_t network = 0;       // of the locator, as in WireRail
  uint64_t masked_token = 0;  // the sender's token, if tells_token()
  Signature signature;        // of all before it and the extension, by the secret of `credential`

  /// A first hello carries no token, since anybody may have taken the port that it goes to.
  bool tells_token() const {
    return type == PacketType::welcome || (type == PacketType::hello && cookie != 0);
  }
  /// `masked_token` is the token xor this mask, which only holders of the signing key can compute.
  uint64_t mask_by(const Secret& key) const {
    return key.sign({bytes_of("mask"), bytes_of(nonce)}).words[0];
  }

  Signature signature_by(const Secret& key, Bytes extension = {}) const {
    return key.sign({bytes_of(*this).first(offsetof(Handshake, signature)), extension});
  }
};

static_assert(std::has_unique_object_representations_v<Handshake> && sizeof(Handshake) == 248);

class DeviceState;

/// The way of a handshake packet that does not take the first rail at both ends: see detours.hpp.
struct Detour {
  DeviceState* rail;
  Address remote;
};

/// A well-formed handshake packet. Until authenticate() has succeeded, anybody may have sent it.
struct ReceivedHandshake {
  /// Returns nothing if the packet is malformed.
  static std::optional<ReceivedHandshake> parse(Bytes bytes, const Arrival& arrival,
                                                const Device& device, const AddressFormat& format);

  /// Whether the packet is signed with `candidate`. If so, sets `pass` and the token of `sender`.
  bool authenticate(const Pass& candidate);

  /// Whether the packet comes from elsewhere than its locator, so nothing vouches for the name.
  bool name_unproven() const { return route.remote != locator; }
  /// For the hello or the welcome that establishes a connection.
  PeerIdentity identity() const;

  Handshake packet;
  Address locator;
  Route route;                   // for a reply; empty if there is no way back
  TcpLink* link = nullptr;       // that it came on, and that the reply takes
  std::optional<Detour> detour;  // the same; `route` then leads to the locator
  // The rest is empty in a refusal, and in a packet of another version.
  Bytes extension;  // in the device's buffer
  Pass pass;
  ContextAddress sender;
  Address destination;
  uint64_t alias = 0;  // tells our addresses apart: a hash of `destination`, or 0 for our own
  /// Empty unless the sender has several rails. The locator's is first, and all are well-formed.
  std::vector<WireRail> rails;
};

}  // namespace netshm::net
