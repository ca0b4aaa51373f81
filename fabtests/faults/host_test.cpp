// A host whose own queues or name service stand in the way.
#include <netinet/in.h>
#include <sys/mount.h>
#include <unistd.h>

#include <fstream>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

void exchange_through_qdisc(int mtu, const std::string& qdisc) {
  const TwoHosts hosts(mtu);
  hosts.first.shell("tc qdisc add dev eth0 root " + qdisc);
  const auto send = [](Node& node) { node.send(node.other, pattern(1, kMiB)); };
  hosts.run(send, [](Node& node) { EXPECT_TRUE(holds_pattern(node.receive(kMiB), 1)); });
}

TEST(NetQdisc, ShorterThanABurstCarriesALongMessage) {
  exchange_through_qdisc(1500, "tbf rate 100mbit burst 128k limit 32k");
  exchange_through_qdisc(1500, "tbf rate 400mbit burst 128k limit 4k");
}

TEST(NetQdisc, ShorterThanADatagramCarriesALongMessage) {
  exchange_through_qdisc(9000, "tbf rate 400mbit burst 128k limit 8k");
}

// A long qdisc keeps its packets charged to the socket, as a NIC does, so the socket fills up.
TEST(NetQdisc, ThatFillsTheSocketLeavesTheDatagramsAsLongAsTheyWere) {
  constexpr size_t kPeers = 32;
  constexpr size_t kSize = 128 * kKiB;
  const Setting buffer("FI_NET_SOCKET_BUFFER", "212992");
  const TwoHosts hosts(9000);
  hosts.first.shell("tc qdisc add dev eth0 root tbf rate 200mbit burst 70k limit 16m");
  const auto send = [](Node& node) {
    std::vector<fi_addr_t> peers;
    for (size_t i = 0; i < kPeers; ++i) {
      peers.push_back(node.av.insert(node.rank.gather_bytes({})[1]));
      node.send(peers.back(), Bytes(1));
    }
    const Bytes out = pattern(1, kSize);
    const uint64_t before = bytes_sent_on("eth0");
    for (const fi_addr_t peer : peers) node.post_send(peer, out);
    node.cq.drain(kPeers);
    // Headers add 1% to datagrams of 9,000 bytes, and 6% to those of 1,500.
    EXPECT_LT(bytes_sent_on("eth0") - before, kPeers * kSize / 100 * 104);
  };
  const auto receive = [](Node& node) {
    std::list<Endpoint> peers;
    for (size_t i = 0; i < kPeers; ++i) {
      node.rank.gather_bytes(peers.emplace_back(node, Config()).name());
      peers.back().receive(1);
    }
    for (Endpoint& peer : peers) EXPECT_TRUE(holds_pattern(peer.receive(kSize), 1));
  };
  hosts.run(send, receive);
}

TEST(NetQdisc, ThatTakesNoDataFailsTheSendInTime) {
  const Setting timeout("FI_NET_PEER_TIMEOUT", "0.5");
  const auto send = [](Node& node) {
    greet(node);
    shell("tc qdisc add dev eth0 root tbf rate 100mbit burst 128k limit 300");
    const Bytes out(64 * kKiB);
    post_acknowledged_send(node, node.other, out);
    EXPECT_EQ(node.cq.outcome(&out, 5s).err, FI_ETIMEDOUT);
  };
  TwoHosts().run(send, greet);
}

// This process alone knows the name "four", for IPv4, and has a name server that never answers.
class SilentNameServer {
 public:
  SilentNameServer() {
    EXPECT_EQ(unshare(CLONE_NEWNS), 0);
    EXPECT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
    EXPECT_EQ(mount("tmpfs", "/dev/shm", "tmpfs", 0, nullptr), 0);
    replace("hosts", "127.0.0.1 four\n");
    replace("nsswitch.conf", "hosts: files dns\n");
    replace("resolv.conf", "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n");
    const sockaddr_in address{AF_INET, htons(53), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(bind(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  }
  SilentNameServer(const SilentNameServer&) = delete;
  ~SilentNameServer() { close(socket_); }

  bool was_asked() const { return recv(socket_, nullptr, 0, MSG_DONTWAIT) >= 0; }

 private:
  static void replace(const std::string& file, const char* text) {
    const std::string copy = "/dev/shm/" + file;
    std::ofstream(copy) << text;
    EXPECT_EQ(mount(copy.c_str(), ("/etc/" + file).c_str(), nullptr, MS_BIND, nullptr), 0);
  }

  const int socket_ = socket(AF_INET, SOCK_DGRAM, 0);
};

TEST(NetResolution, AsksTheNameServerNothingNeedless) {
  const auto look_up = [](const char* node, uint64_t flags) {
    fi_info* entries = nullptr;
    const int result = fi_getinfo(kApiVersion, node, "7000", flags, make_hints({}).get(), &entries);
    fi_freeinfo(entries);
    return result;
  };
  const auto body = [&](Rank&) {
    const SilentNameServer server;
    EXPECT_EQ(look_up("four", 0), 0);
    EXPECT_EQ(look_up("four", FI_SOURCE), 0);
    EXPECT_EQ(look_up("127.0.0.1", FI_NUMERICHOST), 0);
    EXPECT_EQ(look_up("four", FI_NUMERICHOST), -FI_ENODATA);
    EXPECT_EQ(look_up("unknown", FI_NUMERICHOST), -FI_ENODATA);
    EXPECT_FALSE(server.was_asked());
  };
  const Host host;
  run_ranks(1, body, &host);
}

}  // namespace
}  // namespace fabtest
