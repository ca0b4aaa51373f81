// Datagrams from one who knows the connection's id and the key, so that they reach the stream and
// the frame parser. The real peer keeps talking meanwhile. They come from its address or from
// others. On an encrypted connection the forger lacks the keys, and none of its data may arrive.
// With two rails, its packets of any type may be those of the second.
#include "tests/fuzz/forger.hpp"

namespace netshm::test {
namespace {

void play(Script& script) {
  Scene scene;
  World& world = scene.world;
  Forger& forger = scene.forger;
  const bool encrypt = script.below(4) == 3;
  NodeConfig config{
      .key = Secret(bytes_of("key")), .peer_timeout = 100ms, .mtu = 9000, .encrypt = encrypt};
  if (script.ConsumeBool()) config.rails.emplace_back();
  scene.start(config);
  const auto source = [&] {
    const size_t choice = script.below(6);
    return choice == 5 ? World::address_of(7)
                       : net::ip::with_port(World::address_of(1), htons(7000 + choice / 2));
  };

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
        scene.peer_hears = script.ConsumeBool();
        world.run_for(script.PickValueInArray<Duration>({100us, 2ms, 150ms}));
        break;
      case 5:
      case 6: scene.let_victim_act(script); break;
      default: {
        const Datagram frame = script.frame();
        const auto cut = frame.begin() + script.below(frame.size());
        world.deliver(0, forger.next_in_stream({frame.begin(), cut}));
        world.deliver(0, forger.next_in_stream({cut, frame.end()}));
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
