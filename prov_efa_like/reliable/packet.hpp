// The datagrams of the reliable layer. docs/protocol.md specifies them.
#pragma once

#include "core/address.hpp"
#include "core/secret.hpp"
#include "engine/frame.hpp"

namespace netshm::net {

enum class PacketType : uint8_t {
  // Of a connection.
  data = 0x10,
  ack,
  probe,        // asks for a probe_reply; `offset` is the sender's time
  probe_reply,  // an ack that echoes that time
  close,
  closed,
  note,
  // Of the handshake.
  hello = 0x20,
  challenge,
  redirect,
  welcome,
  reset,
  refusal,
};

constexpr bool is_handshake(PacketType type) { return type >= PacketType::hello; }

/// Every packet starts with these, so that coalesced datagrams can be told apart.
struct PacketPrefix {
  PacketType type;
  uint8_t detail;
  uint16_t size;
};

struct PacketHeader {
  static constexpr uint8_t kAckNow = 1;       // the sender can send no more until it hears
  static constexpr uint8_t kMoreRanges = 2;   // beyond the last range, nothing is said
  static constexpr uint8_t kMoreFollows = 4;  // the sender has a backlog, so an ack can wait
  static constexpr uint8_t kCrowded = 8;      // a backlog would have to wait for its turn
  static constexpr size_t kWindowUnit = 256;

  PacketType type;
  uint8_t flags;
  uint16_t size;    // with this header
  uint16_t window;  // what the sender of this packet lets us have in flight
  uint8_t path;
  uint8_t unused;
  uint64_t connection;
  uint64_t offset;  // of the payload in the stream
  uint64_t ack;     // all of the other stream before this has arrived
};

/// Bytes that have arrived beyond `ack`, counted from it. An ack's payload is a rising list of
/// them.
struct AckRange {
  uint32_t begin;
  uint32_t end;
};

/// No stream is ever further ahead of its acknowledgement.
constexpr size_t kStreamWindow = 4 * kMiB;

/// Where a stream starts. It is shortly before the numbers wrap, so that every connection of any
/// length, and every test, goes through that.
constexpr uint64_t first_offset(uint64_t connection) { return 0 - connection % (64 * kKiB); }

struct WireAddress {
  uint8_t size = 0;
  std::array<std::byte, 47> bytes{};

  static WireAddress of(const Address& address) {
    WireAddress wire{static_cast<uint8_t>(address.size())};
    copy_bytes(wire.bytes.data(), address.bytes());
    return wire;
  }
};

/// All handshake packets are equally long, so none can be used to amplify traffic. Every version
/// keeps the fields up to `locator`, and so can refuse every other.
struct Handshake {
  enum class Refusal : uint8_t { none, version, key, context, resources };

  PacketType type{};
  uint8_t version = kProtocolVersion;
  uint16_t size = sizeof(Handshake);
  Refusal refusal{};
  uint8_t path = 0;
  uint8_t from_context = 0;
  uint8_t to_context = 0;
  uint64_t nonce = 0;   // the sender's for this connection
  uint64_t echo = 0;    // the receiver's
  WireAddress locator;  // the sender's device; in a redirect, the device of the context asked for

  WireAddress from;  // the sender's endpoint
  uint64_t cookie = 0;
  uint64_t incarnation = 0;
  uint64_t age_ns = 0;  // of that incarnation
  uint32_t largest_datagram = 0;
  uint32_t inject_size = 0;
  uint32_t window = 0;
  uint32_t unused = 0;
  Signature signature;  // of all before it, by the authorisation key

  Signature signature_by(const Secret& key) const {
    return key.sign({bytes_of(*this).first(offsetof(Handshake, signature))});
  }
};

static_assert(std::has_unique_object_representations_v<Handshake> && sizeof(Handshake) <= 256);

}  // namespace netshm::net
