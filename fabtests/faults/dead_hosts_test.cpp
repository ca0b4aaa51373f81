// Hosts that do not answer ARP. What waits for them is charged to the socket that sent it.
#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

// An endpoint has no way around its socket: no TCP, and with so few ports no spare ones.
struct HostsWithOneSmallSocket : TwoHosts {
  HostsWithOneSmallSocket() {
    // The kernel then waits for ARP for longer than the test has patience.
    first.shell("echo 600 >/proc/sys/net/ipv4/neigh/eth0/mcast_solicit");
  }

  Setting buffer{"FI_NET_SOCKET_BUFFER", "32K"};
  Setting datagrams_only{"FI_NET_TCP", "no"};
  Setting low{"FI_NET_PORT_LOW_RANGE", "20000"};
  Setting high{"FI_NET_PORT_HIGH_RANGE", "20100"};
};

TEST(NetDeadHosts, FillNoSocketThatALivePeerNeeds) {
  const HostsWithOneSmallSocket hosts;
  const Bytes word = pattern(1, 8);
  const auto body = [&](Node& node) {
    greet(node);
    for (int host = 10; node.first() && host < 74; ++host) {
      fi_addr_t dead = FI_ADDR_NOTAVAIL;
      const std::string address = "10.77.0." + std::to_string(host);
      ASSERT_EQ(fi_av_insertsvc(node.av, address.c_str(), "7000", &dead, 0, nullptr), 1);
      node.post_send(dead, word);
    }
    progress_for(400ms);
    exchange_every_size(node);
  };
  hosts.run(body, body);
}

TEST(NetDeadHosts, ThatWereSentBulkFillNoSocketEither) {
  const HostsWithOneSmallSocket hosts;
  hosts.second.shell("ip address add 10.77.0.10/24 dev eth0");
  const Bytes bulk = pattern(1, 200 * kKiB);
  const auto sender = [&](Node& node) {
    greet(node);
    std::vector<fi_addr_t> doomed;
    for (int id = 0; id < 8; ++id) {
      doomed.push_back(node.av.insert(node.rank.await(numbered("doomed", id))));
      post_acknowledged_send(node, doomed.back(), bulk);
      node.cq.wait(&bulk);
      // This acknowledges its response, which it would otherwise wait to deliver as it closes.
      send_until_it_arrives(node, doomed.back(), 1);
    }
    node.rank.publish("met");
    node.rank.await("gone");
    shell("ip neighbour flush to 10.77.0.10");
    for (const fi_addr_t peer : doomed) post_acknowledged_send(node, peer, bulk);
    progress_for(100ms);
    exchange_every_size(node);
  };
  hosts.run(sender, [](Node& node) {
    greet(node);
    std::list<Endpoint> doomed;
    for (int id = 0; id < 8; ++id)
      node.rank.publish(numbered("doomed", id),
                        doomed.emplace_back(Config{.node = "10.77.0.10"}).name());
    node.rank.await("met");
    shell("ip address delete 10.77.0.10/24 dev eth0");
    node.rank.publish("gone");
    exchange_every_size(node);
  });
}

}  // namespace
}  // namespace fabtest
