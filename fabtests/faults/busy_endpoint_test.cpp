// An endpoint that has been busy with one peer alone still hears all others, and can still sleep.
#include <netinet/in.h>
#include <unistd.h>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

void ping(Node& node) {
  node.send(node.peers[1], pattern(1, 8));
  EXPECT_TRUE(holds_pattern(node.receive(8), 1));
}

// Rank 0 runs `body` after many round trips with rank 1. Rank 1 echoes until it is killed, which is
// when rank 0 says so. Rank 2 runs `bystander`.
void with_busy_endpoint(
    const std::function<void(Node&, const Bytes& partner)>& body,
    const NodeBody& bystander = [](Node&) {}) {
  Job job(3);
  job.start_all(as_node(
      [&](Node& node) {
        const Bytes partner = node.rank.gather_bytes(node.name())[1];
        if (node.rank.id() == 2) return bystander(node);
        while (node.rank.id() == 1) node.send(node.peers[0], node.receive(8));
        for (int i = 0; i < 200; ++i) ping(node);
        body(node, partner);
        node.rank.publish("kill");
      },
      {.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}}));
  job.await("kill", Meanwhile::kIdle);
  job.kill(1);
  job.publish("killed");
  job.join();
}

TEST(NetBusyEndpoint, LetsAnotherPeerInWhileItIsBusy) {
  const auto body = [](Node& node, const Bytes&) {
    node.rank.publish("busy");
    idle_until("the other peer's message", [&] {
      ping(node);
      return node.rank.published("sent");
    });
    EXPECT_TRUE(holds_pattern(node.receive(100, 2), 2));
  };
  with_busy_endpoint(body, [](Node& node) {
    node.rank.await("busy", Meanwhile::kIdle);
    node.send(node.peers[0], pattern(2, 100), 2);
    node.rank.publish("sent");
  });
}

TEST(NetBusyEndpoint, IsWokenFromASleep) {
  with_busy_endpoint([](Node& node, const Bytes&) {
    Bytes in(8);
    node.post_receive(in);
    fi_cq_tagged_entry entry{};
    // One call may be past its timeout before it has slept.
    for (int i = 0; i < 3; ++i) EXPECT_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, 20), -FI_EAGAIN);
    FI_POST(fi_tinject(node, pattern(1, 8).data(), 8, node.peers[1], 0));
    EXPECT_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, patience_ms()), 1);
    EXPECT_TRUE(holds_pattern(in, 1));
  });
}

TEST(NetBusyEndpoint, HearsOfItsPeersDeath) {
  with_busy_endpoint([](Node& node, const Bytes& partner) {
    node.rank.publish("kill");
    node.rank.await("killed");
    const Bytes out(8);
    post_acknowledged_send(node, node.peers[1], out);
    EXPECT_TRUE(blames(node.cq.outcome(&out, kDeathNotice), node.av, partner));
  });
}

TEST(NetBusyEndpoint, SharesItsPortWithNobody) {
  with_busy_endpoint([](Node& node, const Bytes&) {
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
