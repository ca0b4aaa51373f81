// Who gets in. Every datagram here goes from the test's own socket to the test's own endpoint, on
// the loopback interface of the test's own namespace.
#include <netinet/ip.h>
#include <netinet/udp.h>

#include <bit>
#include <list>
#include <random>
#include <set>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr const char* kKey = "correct horse battery staple";
constexpr const char* kWrongKey = "correct horse battery stable";

enum class KeyIn { kDomain, kEndpoint, kEnvironment };

// Call it in a rank, since it may set the environment. A null key is none.
Config with_key(const char* key, KeyIn place, Config config = {}) {
  if (key == nullptr) return config;
  if (place == KeyIn::kEnvironment) {
    setenv("FI_NET_AUTH_KEY", key, 1);
    return config;
  }
  config.hints = [=](fi_info& hints) {
    const auto give = [key](auto* attr) {
      attr->auth_key = reinterpret_cast<uint8_t*>(strdup(key));
      attr->auth_key_size = strlen(key);
    };
    place == KeyIn::kDomain ? give(hints.domain_attr) : give(hints.ep_attr);
  };
  return config;
}

// Both ranks try to send and to write to the other.
void expect_shut_out(Node& node) {
  Region mine(node.domain, 8);
  const Remote theirs = node.exchange(mine);
  Bytes in(8);
  const Bytes message = pattern(1, 8);
  Bytes written = pattern(2, 8);
  node.post_receive(in);
  node.post_send(node.other, message);
  FI_POST(
      fi_write(node.ep, written.data(), 8, nullptr, node.other, theirs.addr, theirs.key, &written));
  EXPECT_NE(node.cq.outcome(&message, 3s).err, 0);
  EXPECT_NE(node.cq.outcome(&written, 3s).err, 0);
  node.rank.barrier();
  EXPECT_TRUE(node.cq.stays_empty());
  EXPECT_TRUE(holds_only(in, 0));
  EXPECT_TRUE(holds_only(mine.bytes, 0));
  fi_cancel(node.ep.fid(), &in);
}

TEST(Authorisation, HoldersOfTheKeyGetInWhereverTheyKeepIt) {
  for (const KeyIn place : {KeyIn::kDomain, KeyIn::kEndpoint}) {
    run_ranks(2, [&](Rank& rank) {
      const auto body = [](Node& node) {
        exchange_every_size(node);
        target().has_shm() ? expect_only_shm(node) : expect_only_net(node);
      };
      as_node(body, with_key(kKey, rank.id() == 0 ? place : KeyIn::kEnvironment))(rank);
    });
  }
}

TEST(Authorisation, AWrongKeyOrNoneGetsNothingInOrOut) {
  const Setting timeout("FI_NET_PEER_TIMEOUT", "1");
  for (const auto& [key, place] : {std::pair{kWrongKey, KeyIn::kEndpoint},
                                   std::pair<const char*, KeyIn>{nullptr, KeyIn::kDomain}}) {
    run_ranks(2, [key = key, place = place](Rank& rank) {
      as_node(expect_shut_out, with_key(rank.id() == 0 ? kKey : key, place))(rank);
    });
  }
}

TEST(Authorisation, TheKeyIsNeverLogged) {
  run_ranks(2, [](Rank& rank) {
    const Config config = with_key(kKey, KeyIn::kEnvironment);
    const std::string log = log_of("debug", [&] { as_node(greet, config)(rank); });
    EXPECT_FALSE(log.empty());
    EXPECT_EQ(log.find(kKey), std::string::npos);
  });
}

TEST(Authorisation, RegionKeysFollowNoPattern) {
  static constexpr size_t kRegions = 200;
  run_ranks(2, [](Rank& rank) {
    Domain domain;
    std::list<Region> regions;
    std::set<uint64_t> steps;
    uint64_t last = 0;
    int flips = 0;
    for (size_t i = 0; i < kRegions; ++i) {
      const uint64_t key = regions.emplace_back(domain, 8).remote().key;
      steps.insert(key - last);
      flips += std::popcount(key ^ std::exchange(last, key));
    }
    EXPECT_EQ(steps.size(), kRegions);
    EXPECT_GT(flips / kRegions, 20U) << "fewer than 40 bits of a key are random";
    const auto keys = rank.gather(last);
    EXPECT_NE(keys[0], keys[1]);
  });
}

void become_user(uid_t user) {
  find_entry({});  // while the plugin can still be read
  if (setuid(user) != 0) throw Skip("only root can become another user");
}

void expect_no_shared_memory(const RankBody& change_user) {
  const auto exchange_on_the_nic = [](Node& node) {
    exchange_every_size(node);
    expect_only_net(node);
  };
  run_ranks(2, as_node(change_user, target().has_net() ? +exchange_on_the_nic : expect_shut_out));
}

TEST(ShmAuthorisation, AnotherUserIsKeptOffSharedMemory) {
  constexpr uid_t kNobody = 65534;
  expect_no_shared_memory([](Rank& rank) { rank.id() == 1 ? become_user(kNobody) : void(); });
}

// A user namespace shows every user that it does not map as one and the same.
TEST(ShmAuthorisation, UnmappedUsersAreNotTakenForOne) {
  expect_no_shared_memory([](Rank& rank) {
    become_user(4000 + rank.id());
    if (unshare(CLONE_NEWUSER) != 0) throw Skip("this machine does not allow user namespaces");
  });
}

// Records the datagrams on loopback, and sends datagrams to the test's well-known port.
class Tap {
 public:
  static constexpr const char* kPort = "7000";

  Tap() {
    const int room = 8 * kMiB;
    setsockopt(listener_, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
  }
  Tap(const Tap&) = delete;
  ~Tap() {
    close(listener_);
    close(speaker_);
  }

  // Those sent to the port since the last call.
  std::vector<Bytes> recorded() const {
    std::vector<Bytes> datagrams;
    Bytes packet(64 * kKiB);
    for (ssize_t size; (size = recv(listener_, packet.data(), packet.size(), MSG_DONTWAIT)) > 0;) {
      const Bytes payload(packet.begin() + sizeof(iphdr) + sizeof(udphdr), packet.begin() + size);
      EXPECT_EQ(memmem(packet.data(), size, kKey, strlen(kKey)), nullptr) << "the key was sent";
      const auto* udp = reinterpret_cast<const udphdr*>(packet.data() + sizeof(iphdr));
      if (udp->dest == endpoint_.sin_port) datagrams.push_back(payload);
    }
    if (datagrams.empty()) throw Failure("the tap saw no datagram");
    return datagrams;
  }

  void send(std::span<const uint8_t> datagram) const {
    sendto(speaker_, datagram.data(), datagram.size(), 0,
           reinterpret_cast<const sockaddr*>(&endpoint_), sizeof endpoint_);
    progress();
  }

 private:
  int listener_ = socket(AF_INET, SOCK_RAW, IPPROTO_UDP);
  int speaker_ = socket(AF_INET, SOCK_DGRAM, 0);
  sockaddr_in endpoint_{AF_INET, htons(std::stoi(kPort)), {htonl(INADDR_LOOPBACK)}};
};

void deliver(Endpoint& from, Endpoint& to, uint64_t seed) {
  const Bytes out = pattern(seed, 100);
  from.post_send(from.av.insert(to.name()), out);
  EXPECT_EQ(to.receive(100), out);
  from.cq.wait(&out);
}

// Everything that a client at port 7001 sends to `server`, from its first datagram to its close.
std::vector<Bytes> record_a_visit(const Tap& tap, Endpoint& server) {
  {
    Endpoint client(at_port("7001"));
    deliver(client, server, 1);
  }
  return tap.recorded();
}

void expect_nothing_arrived(Endpoint& endpoint) {
  EXPECT_TRUE(endpoint.cq.stays_empty(20ms));
  EXPECT_EQ(endpoint.stats().unexpected_messages, 0U);
}

TEST(NetStrangers, AReplayedVisitDeliversNothingAndEndsNoConnection) {
  const Setting single_datagrams("FI_NET_OFFLOAD", "0");
  const Setting key("FI_NET_AUTH_KEY", kKey);
  run_alone([] {
    const Tap tap;
    std::optional<Endpoint> server(std::in_place, at_port(Tap::kPort));
    const std::vector<Bytes> visit = record_a_visit(tap, *server);
    const auto replay = [&] {
      for (const Bytes& datagram : visit) tap.send(datagram);
      expect_nothing_arrived(*server);
    };
    replay();  // to the server that saw it

    Endpoint client(at_port("7001"));
    deliver(client, *server, 2);
    const Bytes pending = pattern(3, kRendezvous);
    Bytes in(kRendezvous);
    server->post_receive(in, 3, server->av.insert(client.name()));
    replay();  // while the client's next life is connected
    client.send(client.av.insert(server->name()), pending, 3);
    server->cq.wait(&in);
    EXPECT_EQ(in, pending);

    client.ep.close();
    server.reset();
    server.emplace(at_port(Tap::kPort));
    replay();  // and to the server's next life
    EXPECT_EQ(server->stats().net.peers, 0U);
  });
}

TEST(NetStrangers, StrayDatagramsChangeNothing) {
  const Setting single_datagrams("FI_NET_OFFLOAD", "0");
  run_alone([] {
    const Tap tap;
    std::vector<Bytes> stale;  // well formed, but of a connection to an earlier life
    {
      Endpoint earlier(at_port(Tap::kPort));
      stale = record_a_visit(tap, earlier);
    }
    Endpoint server(at_port(Tap::kPort));
    Endpoint client(at_port("7001"));
    deliver(client, server, 1);
    Bytes in(100);
    server.post_receive(in, 5, server.av.insert(client.name()));

    std::mt19937 random(1);
    for (uint64_t round = 0; round < 5000; ++round) {
      Bytes datagram = stale[random() % stale.size()];
      switch (round % 4) {
        case 0: datagram = pattern(round, random() % 2000); break;
        case 1: datagram.resize(random() % datagram.size()); break;
        case 2: datagram[random() % datagram.size()] = random(); break;
        default: break;
      }
      tap.send(datagram);
    }
    expect_nothing_arrived(server);
    EXPECT_EQ(server.stats().net.peers, 1U);
    client.send(client.av.insert(server.name()), pattern(5, 100), 5);
    server.cq.wait(&in);
    EXPECT_TRUE(holds_pattern(in, 5));
  });
}

TEST(NetStrangers, FirstContactAmplifiesNothingAndHoldsNoMemory) {
  const Host host;
  run_alone([&] {
    host.enter();
    constexpr size_t kKnocks = 30000;
    const Tap tap;
    Endpoint server(at_port(Tap::kPort));
    const Bytes hello = record_a_visit(tap, server).front();
    progress_for(20ms);
    // The replies go to a closed port, and the kernel's complaints are not the provider's traffic.
    shell(kMuteIcmp);
    const size_t memory = resident_bytes();
    const uint64_t peers = server.stats().net.peers;
    const uint64_t traffic = bytes_sent_on("lo");

    std::mt19937 random(1);
    for (size_t i = 0; i < kKnocks; ++i) {  // as if from many different endpoints
      Bytes datagram = hello;
      datagram[random() % std::min<size_t>(hello.size(), 64)] = random();
      tap.send(datagram);
    }
    expect_nothing_arrived(server);
    constexpr size_t kHeaders = 14 + sizeof(iphdr) + sizeof(udphdr);
    EXPECT_LE(bytes_sent_on("lo") - traffic, 2 * kKnocks * (hello.size() + kHeaders));
    EXPECT_EQ(server.stats().net.peers, peers);
    expect_resident_below(memory + 4 * kMiB);
  });
}

}  // namespace
}  // namespace fabtest
