// An endpoint that talks to one peer alone connects a second UDP socket to it. Nobody may notice.
#include <netinet/in.h>
#include <unistd.h>

#include <cstring>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr int kDescriptorsToSearch = 256;

bool has_socket_connected_to(const Bytes& name) {
  for (int fd = 0; fd < kDescriptorsToSearch; ++fd) {
    sockaddr_in peer{};
    socklen_t size = sizeof peer;
    if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) != 0) continue;
    if (memcmp(&peer, name.data(), offsetof(sockaddr_in, sin_zero)) == 0) return true;
  }
  return false;
}

void ping(Node& node) {
  node.send(node.peers[1], pattern(1, 8));
  EXPECT_TRUE(holds_pattern(node.receive(8), 1));
}

// After a pause of some milliseconds the progress thread would visit, and hang the socket up.
bool connects_in_a_burst(Node& node, const Bytes& partner) {
  constexpr int kPings = 40;
  const Bytes out = pattern(1, 8);
  for (int i = 0; i < kPings; ++i) {
    FI_POST(fi_tinject(node, out.data(), out.size(), node.peers[1], 0));
    progress();
  }
  const bool connected = has_socket_connected_to(partner);
  for (int i = 0; i < kPings; ++i) EXPECT_EQ(node.receive(8), out);
  return connected;
}

// Rank 0 runs `body` once its connected socket is up. Rank 1 echoes until it is killed, which is
// when rank 0 says so. Rank 2 runs `bystander`.
void with_connected_socket(
    const std::function<void(Node&, const Bytes& partner)>& body,
    const NodeBody& bystander = [](Node&) {}) {
  const Setting keeps_the_core("FI_NET_YIELD", "no");
  Job job(3);
  job.start_all(as_node(
      [&](Node& node) {
        const Bytes partner = node.rank.gather_bytes(node.name())[1];
        if (node.rank.id() == 2) return bystander(node);
        while (node.rank.id() == 1) node.send(node.peers[0], node.receive(8));
        idle_until("the connected socket", [&] { return connects_in_a_burst(node, partner); });
        body(node, partner);
        node.rank.publish("kill");
      },
      {.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}}));
  job.await("kill", Meanwhile::kIdle);
  job.kill(1);
  job.publish("killed");
  job.join();
}

TEST(NetConnectedSocket, LetsAnotherPeerInWhileItIsBusy) {
  const auto body = [](Node& node, const Bytes&) {
    node.rank.publish("busy");
    idle_until("the other peer's message", [&] {
      ping(node);
      return node.rank.published("sent");
    });
    EXPECT_TRUE(holds_pattern(node.receive(100, 2), 2));
  };
  with_connected_socket(body, [](Node& node) {
    node.rank.await("busy", Meanwhile::kIdle);
    node.send(node.peers[0], pattern(2, 100), 2);
    node.rank.publish("sent");
  });
}

TEST(NetConnectedSocket, IsHungUpForASleep) {
  with_connected_socket([](Node& node, const Bytes& partner) {
    Bytes in(8);
    node.post_receive(in);
    fi_cq_tagged_entry entry{};
    // One call may be past its timeout before it has slept.
    for (int i = 0; i < 3; ++i) EXPECT_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, 20), -FI_EAGAIN);
    EXPECT_FALSE(has_socket_connected_to(partner));
    FI_POST(fi_tinject(node, pattern(1, 8).data(), 8, node.peers[1], 0));
    EXPECT_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, patience_ms()), 1);
    EXPECT_TRUE(holds_pattern(in, 1));
  });
}

TEST(NetConnectedSocket, HearsOfItsPeersDeath) {
  with_connected_socket([](Node& node, const Bytes& partner) {
    node.rank.publish("kill");
    node.rank.await("killed");
    const Bytes out(8);
    node.post_send(node.peers[1], out);
    EXPECT_TRUE(blames(node.cq.outcome(&out, kDeathNotice), node.av, partner));
  });
}

TEST(NetConnectedSocket, SharesItsPortWithNobody) {
  with_connected_socket([](Node& node, const Bytes&) {
    const int intruder = socket(AF_INET, SOCK_DGRAM, 0);
    const int yes = 1;
    setsockopt(intruder, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(intruder, SOL_SOCKET, SO_REUSEPORT, &yes, sizeof yes);
    const Bytes name = node.name();
    EXPECT_EQ(bind(intruder, reinterpret_cast<const sockaddr*>(name.data()), name.size()), -1);
    EXPECT_EQ(errno, EADDRINUSE);
    close(intruder);
  });
}

}  // namespace
}  // namespace fabtest
