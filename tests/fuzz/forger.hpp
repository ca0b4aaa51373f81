#pragma once

#include "tests/fuzz/script.hpp"
#include "tests/simulation/world.hpp"

namespace netshm::test {

using net::Handshake;
using net::PacketHeader;
using net::PacketType;

/// Forges packets from node 1 to node 0, by what it overhears.
class Forger {
 public:
  void overhear(size_t from, const Datagram& datagram) {
    const auto head = load<PacketHeader>(datagram.data());
    if (net::is_handshake(head.type)) {
      copy_bytes(&handshakes_[from],
                 Bytes(datagram).first(std::min(datagram.size(), sizeof(Handshake))));
    } else if (head.type == PacketType::path_challenge) {
      token_ = head.offset;
    } else if (from == 0 && !net::is_reachability(head.type)) {
      if (head.connection != id_) sent_ = net::first_offset(head.connection);
      id_ = head.connection;
      expected_ = head.ack;
      heard_ = head.number;
      if (head.type == PacketType::data) sent_ = head.offset + head.size - sizeof head;
    }
  }

  Datagram next_in_stream(const Datagram& payload) {
    const PacketHeader head{.type = PacketType::data,
                            .window = 1024,
                            .connection = id_,
                            .number = ++number_,
                            .offset = expected_,
                            .ack = sent_};
    expected_ += payload.size();
    return packet(head, payload);
  }

  /// A bulk packet for the next bytes of the stream, and its run. It may misstate the place or
  /// length.
  Datagram next_run(const Datagram& run, uint64_t shift, uint64_t excess) {
    Datagram length;
    Script::append(length, uint64_t{run.size() + excess});
    Datagram result = packet({.type = PacketType::bulk,
                              .window = 1024,
                              .connection = id_,
                              .number = ++number_,
                              .offset = expected_ + shift,
                              .ack = sent_},
                             length);
    expected_ += run.size();
    result.insert(result.end(), run.begin(), run.end());
    return result;
  }

  Datagram join(uint64_t flags) {
    return packet(
        {.type = PacketType::tcp_join, .connection = id_, .number = ++number_, .offset = flags},
        {});
  }

  Datagram any_packet(Script& script, uint64_t subflow) {
    PacketHeader head{.type = PacketType(0x10 + script.below(16)),
                      .flags = uint8_t(script.number()),
                      .window = uint16_t(script.number()),
                      .path = uint8_t(script.number()),
                      .in_network = uint8_t(script.number()),
                      .connection = id_,
                      .number = (subflow << 56) + (number_ += 4) - script.number(),
                      .offset = expected_ + script.number(),
                      .ack = sent_ - script.number(),
                      .echo = uint32_t(heard_ - script.number()),
                      .ack_delay = uint16_t(script.number()),
                      .marks = uint16_t(script.number())};
    if (head.type == PacketType::data) return packet(head, script.frame());
    if (head.type == PacketType::path_response && script.ConsumeBool()) head.offset = token_;
    Datagram ranges;
    for (size_t i = script.below(9); i > 0; --i)
      Script::append(ranges, uint32_t(heard_ + 1 - script.number()));
    return packet(head, ranges);
  }

  Datagram handshake(Script& script, const Secret& key) const {
    Handshake forged = handshakes_[1];
    forged.type = PacketType(0x20 + script.below(7));
    if (script.ConsumeBool()) forged.echo = handshakes_[0].nonce;
    if (script.ConsumeBool()) forged.cookie = handshakes_[0].cookie;
    forged.size = sizeof forged;
    for (size_t i = script.below(4); i > 0; --i) {
      reinterpret_cast<uint8_t*>(&forged)[script.below(sizeof forged)] = script.number();
    }
    const Datagram extension = script.ConsumeBool() ? script.bytes(120) : Datagram();
    forged.size += extension.size();
    forged.signature = forged.signature_by(key, extension);
    Datagram result;
    Script::append(result, forged);
    result.insert(result.end(), extension.begin(), extension.end());
    return result;
  }

 private:
  static Datagram packet(PacketHeader head, const Datagram& payload) {
    head.size = sizeof head + payload.size();
    Datagram result;
    Script::append(result, head);
    result.insert(result.end(), payload.begin(), payload.end());
    return result;
  }

  uint64_t id_ = 0;
  uint64_t token_ = 0;
  uint64_t expected_ = 0;
  uint64_t sent_ = 0;
  net::PacketNumber heard_ = 0;
  net::PacketNumber number_ = net::kFirstPacketNumber;
  std::array<Handshake, 2> handshakes_;
};

/// Node 0 is the victim, node 1 its real peer, and the forger overhears both.
class Scene {
 public:
  Scene() {
    world.tap = [this](size_t from, size_t /*to*/, Datagram& datagram) {
      forger.overhear(from, datagram);
      return from != 0 || peer_hears;
    };
  }

  /// Starts both nodes, and lets the peer send one message.
  void start(NodeConfig config) {
    world.start(1, config).send(0, {}, 9);
    config.on_completion = victim_.handler();
    node_ = &world.start(0, config);
    world.run_for(200us);
  }
  void let_victim_act(Script& script) {
    victim_.act(script, *node_, 1);
    node_->wake();
  }
  void finish(bool encrypted) {
    insist(!encrypted || node_->nic().stats.rx_messages <= 1, "a forged message has arrived");
    world.kill(0);
    world.kill(1);
  }

  World world{1, 2};
  Forger forger;
  bool peer_hears = true;

 private:
  Victim victim_{world.bench, 1};
  Node* node_ = nullptr;
};

}  // namespace netshm::test
