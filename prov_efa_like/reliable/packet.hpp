// The datagrams of the reliable layer. docs/internals/protocol.md specifies them.
#pragma once

#include "core/security/secret.hpp"
#include "core/tables/address.hpp"
#include "peer_api/channel.hpp"

namespace netshm::net {

enum class PacketType : uint8_t {
  // Of a connection.
  data = 0x10,
  ack,
  probe,        // asks for a probe_reply; `offset` is the sender's time
  probe_reply,  // an ack that echoes that time
  close,
  closed,
  sideband,  // for the device's RemoteReader
  // Of a connection too, but only a header, in which only `offset` has a meaning.
  keepalive,        // `offset` is 1 if it wants a reply
  keepalive_reply,  // from another port
  path_challenge,   // `offset` is a token
  path_response,    // echoes it
  tcp_join,         // on a TCP link; `offset` has JoinFlags
  tcp_invite,       // a datagram that asks the peer to open a link
  udp_test,         // a datagram while all else goes over TCP; `offset` is 1 in the answer
  // Of a connection, and only on a TCP link.
  bulk,  // its payload is the length of the run that follows it (8), and any bytes before that run
  // Of the handshake.
  hello = 0x20,
  challenge,
  redirect,
  welcome,
  reset,
  refusal,
  inquiry,
};

constexpr bool carries_data(PacketType type) {
  return type == PacketType::data || type == PacketType::bulk;
}
constexpr bool is_reachability(PacketType type) {
  return type >= PacketType::keepalive && type <= PacketType::path_response;
}
constexpr bool is_about_tcp(PacketType type) {
  return type >= PacketType::tcp_join && type <= PacketType::udp_test;
}
constexpr bool is_handshake(PacketType type) { return type >= PacketType::hello; }

/// Every packet starts with these, so that coalesced datagrams can be told apart.
struct PacketPrefix {
  PacketType type;
  uint8_t detail;
  uint16_t size;
};

/// Counts the packets of one direction of a subflow, of whatever type. Its top byte is the
/// subflow's index. A connection uses none twice, not even after a send that failed, so it serves
/// as a nonce.
using PacketNumber = uint64_t;

/// Acknowledgements carry the low 32 bits, so every connection goes through their wrap early.
constexpr PacketNumber kFirstPacketNumber = (PacketNumber{1} << 32) - 64;
constexpr PacketNumber first_number_of(unsigned subflow) {
  return PacketNumber{subflow} << 56 | kFirstPacketNumber;
}
constexpr unsigned subflow_of(PacketNumber number) { return static_cast<unsigned>(number >> 56); }

struct PacketHeader {
  static constexpr uint8_t kAckNow = 1;       // the sender can send no more until it hears
  static constexpr uint8_t kWantsGrant = 2;   // it has a backlog, and takes part in ReceiverGrants
  static constexpr uint8_t kMoreFollows = 4;  // more data is on its way, so an ack can wait
  static constexpr uint8_t kCrowded = 8;      // a backlog would have to wait for a grant
  static constexpr uint8_t kEchoes = 16;      // `echo` and `ack_delay` are valid
  static constexpr uint8_t kAwaited = 32;     // its application waits for the ack
  static constexpr uint8_t kAckLater = 64;    // the ack may wait for data that goes the other way
  static constexpr size_t kWindowUnit = 256;
  static constexpr uint16_t kLongAckDelay = UINT16_MAX;  // this much or more

  PacketType type;
  uint8_t flags;
  uint16_t size;    // with this header, and any trailer
  uint16_t window;  // the share of its buffer that the sender of this packet gives us
  uint8_t path;
  uint8_t in_network;  // the bit width of the number of bytes that its sender keeps in the network
  uint64_t connection;
  PacketNumber number;
  uint64_t offset;     // of the payload in the stream
  uint64_t ack;        // all of the other stream before this has arrived
  uint32_t echo;       // the highest number of a data packet that has arrived
  uint16_t ack_delay;  // microseconds since that packet reached the host
  uint16_t marks;      // data packets that have arrived with an ECN mark, modulo 2^16
};
static_assert(std::has_unique_object_representations_v<PacketHeader>);

/// Whether these can be the first bytes of a packet, of this version or a later one.
constexpr bool may_start_packet(const PacketPrefix& prefix) {
  return prefix.size >= sizeof(PacketHeader) && prefix.type >= PacketType::data &&
         prefix.type < PacketType{0x40};
}

struct JoinFlags {
  static constexpr uint64_t kAnswer = 1;
  static constexpr uint64_t kNeeded = 2;  // datagrams seem not to pass
  static constexpr uint64_t kTunnel = 4;  // its sender now sends everything over TCP
};

constexpr size_t kLongestRun = 4 * kMiB;

/// Packets that have arrived, by the low bits of their numbers. An ack's payload is a rising list.
struct AckRange {
  uint32_t begin;
  uint32_t end;
};
constexpr size_t kMostAckRanges = 48;  // they fit the smallest datagram

/// No stream is ever further ahead of its acknowledgement.
constexpr size_t kStreamWindow = 32 * kMiB;

constexpr uint64_t kFirstOffsets = 64 * kKiB;

/// Where a stream starts. It is shortly before the offsets wrap, so that every connection of any
/// length, and every test, goes through that.
constexpr uint64_t first_offset(uint64_t connection) { return 0 - connection % kFirstOffsets; }

/// A packet's share of a window: even a short one takes a buffer at its receiver.
constexpr size_t weight_of(size_t payload) { return payload < 512 ? 512 : payload; }

}  // namespace netshm::net
