// TCP connections from one who knows a connection's id and the key, while the real peer keeps
// talking. They carry joins, runs, packets of any type and noise, cut anywhere, and end at any
// time. On an encrypted connection the forger lacks the keys, and none of its data may arrive.
#include "tests/fuzz/forger.hpp"

namespace netshm::test {
namespace {

/// One of the forger's connections to node 0.
class Caller {
 public:
  Caller(World& world, uint16_t port)
      : world_(world),
        port_(world, net::ip::with_port(World::address_of(1), port), 80'000, 1, [] {}) {}

  void send(Bytes bytes) {
    if (!socket_) {
      socket_ = port_.dial({World::address_of(0)});
      world_.run_for(20us);
    }
    const iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
    if (socket_ && socket_->send({&part, 1}) < 0) hang_up();
  }
  void hang_up() { socket_.reset(); }

 private:
  World& world_;
  SimulatedTcpPort port_;
  std::unique_ptr<net::TcpSocket> socket_;
};

void play(Script& script) {
  Scene scene;
  World& world = scene.world;
  Forger& forger = scene.forger;
  world.tcp.cuts_reads = script.ConsumeBool();
  world.tcp.buffer = script.PickValueInArray<size_t>({kMiB, 300});
  const bool encrypt = script.below(4) == 3;
  NodeConfig config{.key = Secret(bytes_of("key")),
                    .mtu = 9000,
                    .encrypt = encrypt,
                    .tcp = std::nullopt,
                    .tcp_links = script.PickValueInArray<size_t>({8, 2})};
  scene.start(config);
  std::array<Caller, 3> callers{{{world, 1}, {world, 2}, {world, 3}}};

  for (int step = 0; step < 64 && !script.over(); ++step) {
    Caller& caller = callers.at(script.ConsumeBool() ? 0 : script.below(callers.size()));
    switch (script.below(14)) {
      case 0: caller.send(script.bytes(300)); break;
      case 1: caller.send(forger.handshake(script, config.key)); break;
      case 2: caller.send(forger.any_packet(script, 0)); break;
      case 3: world.deliver(0, forger.any_packet(script, 0), false, World::address_of(1)); break;
      case 4: caller.hang_up(); break;
      case 5:
        scene.peer_hears = script.ConsumeBool();
        world.run_for(script.PickValueInArray<Duration>({100us, 2ms, 600ms}));
        break;
      case 6:
      case 7: scene.let_victim_act(script); break;
      case 8:
      case 9: caller.send(forger.join(script.below(8))); break;
      case 10: {
        const uint64_t shift = script.number();
        const uint64_t excess = script.number();
        caller.send(forger.next_run(script.frame(), shift, excess));
        break;
      }
      default: {
        // With the whole payload, which may then be read into its place.
        Datagram frame = script.frame();
        const auto head = load<Frame>(frame.data());
        if (!(head.flags & Frame::kInline) && head.length <= 64 * kKiB)
          frame.resize(head_size(head) + head.length);
        caller.send(forger.next_run(frame, 0, 0));
      }
    }
    world.run_for(30us);
  }
  scene.finish(encrypt);
}

}  // namespace
}  // namespace netshm::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  netshm::test::Script script(data, size);
  netshm::test::play(script);
  return 0;
}
