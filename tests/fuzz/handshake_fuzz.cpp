// Both handshakes, against one who holds a dead peer's port and sees all that is sent there. A
// stranger signs with any secret but a right one, and must never get a channel. An insider has the
// right ones, so that its packets reach the rest of the handshake.
#include "core/os/unix_socket.hpp"
#include "tests/fuzz/script.hpp"
#include "tests/simulation/world.hpp"
#include "tests/support/neighbour.hpp"

namespace netshm::test {
namespace {

using net::Handshake;
using net::PacketType;

constexpr const char* kUserKey = "the user's key";

/// The passes that the forger can make. `victim` and `dead` are the tokens of the job.
std::vector<Pass> passes_of(bool insider, const Secret& key, Token victim, Token dead) {
  Admission maker(key, {}, {.user_key = insider ? kUserKey : "another user's key"});
  if (insider) return {maker.pass_to(victim), maker.pass_to(dead), maker.pass_to(Token::unknown)};
  Admission without_key({}, {}, {.user_key = kUserKey});
  std::vector<Pass> passes{Pass{}, maker.pass_to(Token{static_cast<uint64_t>(victim) ^ 1})};
  // An authorisation key is demanded of everybody, and is enough for a call by host and port.
  if (key.empty()) {
    passes.push_back(maker.pass_to(Token::unknown));
  } else {
    for (const Token token : {victim, dead, Token::unknown})
      passes.push_back(without_key.pass_to(token));
  }
  return passes;
}

template <class Message>
void mutate(Script& script, Message& message) {
  for (size_t i = script.below(4); i > 0; --i)
    reinterpret_cast<uint8_t*>(&message)[script.below(sizeof message)] = script.number();
}

Handshake forge(Script& script, const Handshake& heard, const Pass& pass, Token claimed) {
  const auto self = net::WireAddress::of(World::address_of(1));
  Handshake packet{.type = PacketType(0x20 + script.below(8)),
                   .refusal = Handshake::Refusal(script.below(12)),
                   .nonce = 1 + script.below(2),
                   .echo = heard.nonce,
                   .locator = self,
                   .from = self,
                   .to = net::WireAddress::of(World::address_of(0)),
                   .cookie = script.ConsumeBool() ? heard.cookie : script.number(),
                   .incarnation = script.number(),
                   .largest_datagram = 1472,
                   .window = 65536,
                   .credential = pass.credential};
  packet.masked_token = static_cast<uint64_t>(claimed) ^ packet.mask_by(pass.secret);
  mutate(script, packet);
  packet.signature = packet.signature_by(pass.secret);
  return packet;
}

void play_on_the_network(Script& script, bool insider, const Secret& key) {
  World world(1, 2);
  const Token victim = world.give_token(0);
  const Token dead = world.give_token(1);
  const std::vector<Pass> passes = passes_of(insider, key, victim, dead);
  Handshake heard;
  world.tap = [&](size_t, size_t, Datagram& datagram) {
    const bool whole = datagram.size() >= sizeof heard;
    if (whole && net::is_handshake(PacketType(datagram[0]))) heard = load<Handshake>(&datagram[0]);
    return false;
  };
  Node& node =
      world.start(0, {.key = key, .peer_timeout = 100ms, .token = victim, .user_key = kUserKey});
  for (int step = 0; step < 32 && !script.over(); ++step) {
    if (script.below(8) == 0) {
      node.send(1, {}, 0);
      node.wake();
    } else {
      const Pass& pass = passes[script.below(passes.size())];
      const Token claimed = script.PickValueInArray({dead, Token::none, Token::unknown, victim});
      Datagram datagram;
      Script::append(datagram, script.below(8) == 0 ? heard : forge(script, heard, pass, claimed));
      world.deliver(0, datagram, false, World::address_of(script.below(8) == 0 ? 7 : 1));
    }
    world.run_for(script.below(16) == 0 ? 150ms : 30us);
    insist(insider || node.nic().stats.peers == 0, "a stranger has a connection");
  }
  world.kill(0);
}

/// As prov_shm/handshake.cpp makes it for a caller.
Signature proof_of(const Pass& pass, uint64_t nonce, uint64_t other, const Address& listener) {
  return pass.secret.sign({bytes_of(true), bytes_of(nonce ^ other),
                           bytes_of(std::max(nonce, other)), bytes_of(uint8_t{0}),
                           listener.bytes()});
}

void play_on_shared_memory(Script& script, bool insider, const Secret& key) {
  using shm::ControlMessage;
  const shm::NameFormat format;
  Bench bench(format);
  const Token victim = make_token(1, {});
  const std::vector<Pass> passes = passes_of(insider, key, victim, make_token(2, {}));
  Neighbour listener(bench, {}, {.key = key, .token = victim, .user_key = kUserKey});
  const unix_socket::Name name(shm::listener_name({listener.name}));
  const shm::Segment segment;
  Descriptor socket;
  ControlMessage heard;
  for (int step = 0; step < 16 && !script.over(); ++step) {
    if (!socket || script.below(4) == 0) {
      socket = unix_socket::make(SOCK_SEQPACKET);
      insist(connect(socket.get(), name.get(), name.size) == 0, "nobody listens");
      heard = {};
    }
    const Pass& pass = passes[script.below(passes.size())];
    using enum ControlMessage::Type;
    ControlMessage message{.type = script.PickValueInArray({hello, join, ready, calling, welcome}),
                           .nonce = 5,
                           .proof = proof_of(pass, 5, heard.nonce, listener.name),
                           .token = Token{script.number()},
                           .name_size = 2,
                           .name = {std::byte{'x'}},
                           .credential = pass.credential};
    mutate(script, message);
    shm::send_control(socket, message, script.below(4) > 0 ? &segment.file() : nullptr);
    listener.progress();
    Descriptor memory;
    shm::receive_control(socket, heard, memory);
    insist(insider || !memory, "a stranger has been given our memory");
  }
}

}  // namespace
}  // namespace netshm::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace netshm;
  test::Script script(data, size);
  const bool insider = script.ConsumeBool();
  const Secret key = script.ConsumeBool() ? Secret(bytes_of("key")) : Secret();
  (script.ConsumeBool() ? test::play_on_the_network : test::play_on_shared_memory)(script, insider,
                                                                                   key);
  return 0;
}
