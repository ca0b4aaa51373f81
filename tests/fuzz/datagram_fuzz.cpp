// Datagrams from one who knows the connection's id and the key, so that they reach the stream and
// the frame parser. The real peer keeps talking meanwhile. They come from its address or from
// others. On an encrypted connection the forger lacks the keys, and none of its data may arrive.
// With two rails, its packets of any type may be those of the second.
#include "tests/fuzz/script.hpp"
#include "tests/simulation/world.hpp"

namespace netshm::test {
namespace {

using net::Handshake;
using net::PacketHeader;
using net::PacketType;

/// Forges datagrams from node 1 to node 0, by what it overhears.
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

  Datagram any_packet(Script& script, uint64_t subflow) {
    PacketHeader head{.type = PacketType(0x10 + script.below(12)),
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

void play(Script& script) {
  World world(1, 2);
  Victim victim(world.bench, 1);
  Forger forger;
  bool peer_hears = true;
  world.tap = [&](size_t from, size_t /*to*/, Datagram& datagram) {
    forger.overhear(from, datagram);
    return from != 0 || peer_hears;
  };
  const bool encrypt = script.below(4) == 3;
  NodeConfig config{
      .key = Secret(bytes_of("key")), .peer_timeout = 100ms, .mtu = 9000, .encrypt = encrypt};
  if (script.ConsumeBool()) config.rails.emplace_back();
  world.start(1, config).send(0, {}, 9);
  config.on_completion = victim.handler();
  Node& node = world.start(0, config);
  const auto source = [&] {
    const size_t choice = script.below(6);
    return choice == 5 ? World::address_of(7)
                       : net::ip::with_port(World::address_of(1), htons(7000 + choice / 2));
  };
  world.run_for(200us);

  for (int step = 0; step < 64 && !script.over(); ++step) {
    switch (script.below(10)) {
      case 0: world.deliver(0, script.bytes(300)); break;
      case 1: {
        const Address from = source();
        world.deliver(0, forger.handshake(script, config.key), false, from);
        break;
      }
      case 2:
      case 3: {
        const Address from = source();
        const unsigned rail = script.below(config.rails.size() + 1);
        world.deliver(0, forger.any_packet(script, rail), step % 4 == 0, from, rail);
        break;
      }
      case 4:
        peer_hears = script.ConsumeBool();
        world.run_for(script.PickValueInArray<Duration>({100us, 2ms, 150ms}));
        break;
      case 5:
      case 6:
        victim.act(script, node, 1);
        node.wake();
        break;
      default: {
        const Datagram frame = script.frame();
        const auto cut = frame.begin() + script.below(frame.size());
        world.deliver(0, forger.next_in_stream({frame.begin(), cut}));
        world.deliver(0, forger.next_in_stream({cut, frame.end()}));
      }
    }
    world.run_for(30us);
  }
  insist(!encrypt || node.nic().stats.rx_messages <= 1, "a forged message has arrived");
  world.kill(0);
  world.kill(1);
}

}  // namespace
}  // namespace netshm::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  netshm::test::Script script(data, size);
  netshm::test::play(script);
  return 0;
}
