// NAT, firewalls, wildcards, port ranges, traffic classes and encryption, on the kernel's own
// network between the test's namespaces.
#include <netinet/in.h>

#include <fstream>

#include "fabtests/faults/rails.hpp"

namespace fabtest {
namespace {

constexpr uint64_t kBehindFirewall = 1ULL << 42;  // FI_FIREWALL_ADDR
constexpr int kFirewallError = 271;               // FI_EFIREWALLADDR

// The shell command that gives a host a chain of nftables rules.
std::string chain(const std::string& name, const std::string& hook, const std::string& rules) {
  return "nft 'table inet " + name + " { chain c { type " + hook + " priority 0; " + rules +
         "; }; }';";
}

// The shortest that the kernel allows.
constexpr const char* kForgetFlowsAfterASecond =
    "cd /proc/sys/net/netfilter; echo 1 >nf_conntrack_udp_timeout;"
    "echo 1 >nf_conntrack_udp_timeout_stream;";

// A client at 172.17.0.2 behind a router that masquerades, as Docker does, and a server that has no
// route to that address.
struct Masquerade {
  Masquerade() {
    router.link(server);
    router.shell("ip link add inside type veth peer name eth0 netns " + client.path() +
                 "; ip address add 172.17.0.1/24 dev inside; ip link set inside up;"
                 "echo 1 >/proc/sys/net/ipv4/ip_forward;" +
                 chain("nat", "nat hook postrouting", "oifname eth0 masquerade random") +
                 kForgetFlowsAfterASecond);
    client.shell(
        "ip address add 172.17.0.2/24 dev eth0; ip link set eth0 up;"
        "ip route add default via 172.17.0.1;"
        "timeout 10 sh -c 'until ip link show eth0 | grep -q \"state UP\"; do :; done'");
    client.interface = "eth0";
  }

  Host router;
  Host server;
  Host client;
};

// Rank 0 asks, and rank 1 answers after its firewall would have forgotten an idle flow.
void ask_and_answer_late(Node& node) {
  const Bytes word = pattern(1, 8);
  if (node.first()) {
    node.send(node.other, word);
    node.rank.await("late", Meanwhile::kDoze);
    EXPECT_EQ(node.receive(8, 0, node.other), word);
  } else {
    EXPECT_EQ(node.receive(8), word);
    doze_for(1500ms);
    node.rank.publish("late");
    node.send(node.other, word);
  }
  exchange_every_size(node);
}

void run_client_and_server(const Host& client, const Host& server, const NodeBody& body) {
  Job job(2);
  job.start(0, as_node(body), &client);
  job.start(1, as_node(body), &server);
  job.join();
}

TEST(NetReach, AMasqueradedClientGetsLateAnswers) {
  const Setting keepalive("FI_NET_KEEPALIVE", "200ms");
  const Masquerade net;
  run_client_and_server(net.client, net.server, ask_and_answer_late);
}

TEST(NetReach, AClientWhoseFirewallAdmitsOnlyRepliesGetsLateAnswers) {
  const Setting keepalive("FI_NET_KEEPALIVE", "200ms");
  const TwoHosts hosts;
  hosts.first.shell(
      chain("wall", "filter hook input", "ct state established,related accept; reject") +
      kForgetFlowsAfterASecond);
  hosts.run(ask_and_answer_late, ask_and_answer_late);
}

TEST(NetReach, AMasqueradedClientGetsLateAnswersWithoutUdp) {
  const Setting keepalive("FI_NET_KEEPALIVE", "200ms");
  const Masquerade net;
  net.server.shell(firewall("meta l4proto udp drop"));
  run_client_and_server(net.client, net.server, ask_and_answer_late);
}

TEST(NetReach, BulkTakesTcpThroughANatInBothDirections) {
  const Masquerade net;
  run_client_and_server(net.client, net.server, [](Node& node) {
    const Bytes bulk = pattern(1, kMiB);
    node.first() ? node.send(node.other, {}) : void(node.receive(0));
    // The server is the first to want a link, and cannot call.
    for (int round = 0; node.rank.gather(node.stats().net.tcp_tx_bytes).at(1) == 0; ++round) {
      ASSERT_LT(round, 400);
      node.first() ? void(node.receive(kMiB)) : node.send(node.other, bulk);
    }
    exchange_until_over_tcp(node);
  });
}

// A firewall that is being reloaded rejects for a moment.
TEST(NetReach, AFewRejectedPacketsEndNothing) {
  const auto caller = [](Node& node) {
    greet(node);
    node.rank.publish("greeted");
    node.rank.await("rejecting");
    const Bytes out = pattern(1, 8);
    post_acknowledged_send(node, node.other, out);
    progress_for(30ms);
    node.rank.publish("sent");
    node.cq.wait(&out);
  };
  const auto callee = [](Node& node) {
    greet(node);
    node.rank.await("greeted");
    shell(firewall("meta l4proto { udp, tcp } reject"));
    node.rank.publish("rejecting");
    node.rank.await("sent");
    stop_dropping();
    EXPECT_TRUE(holds_pattern(node.receive(8), 1));
  };
  for (const char* tcp : {"auto", "no"}) {
    const Setting setting("FI_NET_TCP", tcp);
    TwoHosts().run(caller, callee);
  }
}

TEST(NetReach, AnEncryptedClientSurvivesAChangedMapping) {
  const Setting key("FI_NET_AUTH_KEY", "a key");
  const Setting encrypt("FI_NET_ENCRYPT", "1");
  const Setting keepalive("FI_NET_KEEPALIVE", "2");  // too late to keep the first mapping
  const Masquerade net;
  run_client_and_server(net.client, net.server, ask_and_answer_late);
}

TEST(NetReach, AFirewalledAddressIsNeverCalledButMayCall) {
  run_ranks(2, [](Rank& rank) {
    Endpoint endpoint;
    const Bytes theirs = rank.gather_bytes(endpoint.name()).at(1 - rank.id());
    const Bytes word = pattern(1, 8);
    if (rank.id() == 0) {
      rank.await("refused", Meanwhile::kDoze);
      endpoint.send(endpoint.av.insert(theirs), word);
      EXPECT_EQ(endpoint.receive(8), word);
      rank.await("answered");
      endpoint.ep.close();
      return rank.publish("closed");
    }
    fi_addr_t client = FI_ADDR_NOTAVAIL;
    ASSERT_EQ(fi_av_insert(endpoint.av, theirs.data(), 1, &client, kBehindFirewall, nullptr), 1);
    const auto inject = [&] { return fi_tinject(endpoint, word.data(), 8, client, 1); };
    EXPECT_EQ(inject(), -kFirewallError);
    Bytes in(8);
    endpoint.post_receive(in, 0, client);
    doze_for(300ms);  // a directed receive would have called by now
    EXPECT_EQ(endpoint.stats().net.peers, 0U);
    rank.publish("refused");
    endpoint.cq.wait(&in);
    endpoint.send(client, word);
    rank.publish("answered");
    rank.await("closed");
    wait_until("the connection to end", [&] { return endpoint.stats().net.peers == 0; });
    EXPECT_EQ(inject(), -kFirewallError);
  });
}

fi_addr_t insert_host(Endpoint& endpoint, const char* host, const char* port) {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  EXPECT_EQ(fi_av_insertsvc(endpoint.av, host, port, &address, 0, nullptr), 1);
  return address;
}

TEST(NetReach, AWildcardListensOnEveryInterfaceAndAnswersFromTheAddressThatWasCalled) {
  const TwoHosts hosts;
  hosts.second.shell("ip address add 10.88.0.2/32 dev lo; ip address add 10.77.0.3/24 dev eth0");
  hosts.first.shell("ip route add 10.88.0.2 via 10.77.0.2;" +
                    chain("wall", "filter hook input", "ct state established accept; drop"));
  const auto client = [](Rank& rank) {
    rank.await("listening");
    for (const char* host : {"10.88.0.2", "10.77.0.3", "10.77.0.2"}) {
      Endpoint endpoint;
      const fi_addr_t server = insert_host(endpoint, host, "7000");
      endpoint.send(server, endpoint.name());
      EXPECT_EQ(endpoint.receive(kMiB, 0, server), pattern(1, kMiB)) << host;
    }
    Endpoint endpoint;  // one that knows the server by all of them
    for (int round = 0; round < 2; ++round) {
      for (const char* host : {"10.88.0.2", "10.77.0.2", "10.77.0.3"})
        endpoint.send(insert_host(endpoint, host, "7000"), pattern(2, 8), 1);
    }
    rank.barrier();
  };
  const auto server = [](Rank& rank) {
    Endpoint endpoint({.node = "0.0.0.0", .service = "7000"});
    rank.publish("listening");
    for (int i = 0; i < 3; ++i)
      endpoint.send(endpoint.av.insert(endpoint.receive(64)), pattern(1, kMiB));
    for (int i = 0; i < 6; ++i) EXPECT_EQ(endpoint.receive(8, 1), pattern(2, 8));
    rank.barrier();
  };
  Job job(2);
  job.start(0, client, &hosts.first);
  job.start(1, server, &hosts.second);
  job.join();
}

TEST(NetReach, AWildcardIsNamedByItsEntrysSubnet) {
  const TwoHosts hosts;
  hosts.second.shell("ip address add 10.88.0.2/24 dev eth0");
  Job job(1);
  job.start_all(
      [](Rank&) {
        const auto second_subnet = [](fi_info& hints) {
          const bool composite = std::string_view(hints.fabric_attr->prov_name) == "net;shm";
          hints.fabric_attr->name = strdup(composite ? "10.88.0.0/24+shm" : "10.88.0.0/24");
        };
        const Endpoint endpoint({.hints = second_subnet, .node = "0.0.0.0", .service = "7000"});
        const Bytes name = endpoint.name();
        EXPECT_EQ(Bytes(name.begin() + 4, name.begin() + 8), (Bytes{10, 88, 0, 2}));
      },
      &hosts.second);
  job.join();
}

TEST(NetReach, AnIpv6WildcardAnswersAtAnyAddress) {
  const Host host;
  host.shell("ip address add fd00::1/128 dev lo nodad; ip address add fd00::2/128 dev lo nodad");
  run_alone([&] {
    host.enter();
    Endpoint server({.node = "::", .service = "7000"});
    for (const char* address : {"fd00::1", "fd00::2", "::1"}) {
      Endpoint client({.node = "::1"});
      const Bytes out = pattern(1, 100 * kKiB);
      client.post_send(insert_host(client, address, "7000"), out);
      EXPECT_EQ(server.receive(out.size()), out);
      client.cq.wait(&out);
    }
  });
}

// The ports that are open on this process's host.
std::vector<int> open_ports(const std::string& protocol) {
  std::ifstream table("/proc/self/net/" + protocol);
  std::vector<int> ports;
  std::string line;
  for (std::getline(table, line); std::getline(table, line);)
    ports.push_back(std::stoi(line.substr(line.find(':', line.find(':') + 1) + 1), nullptr, 16));
  return ports;
}

TEST(NetReach, ARangeBoundsEveryPort) {
  const Setting low("FI_NET_PORT_LOW_RANGE", "20000");
  for (const int highest : {20000, 22000}) {
    const Setting high("FI_NET_PORT_HIGH_RANGE", std::to_string(highest).c_str());
    const auto body = [highest](Node& node) {
      exchange_every_size(node);
      exchange_until_over_tcp(node);
      for (const char* protocol : {"udp", "tcp"}) {
        const std::vector<int> ports = open_ports(protocol);
        EXPECT_FALSE(ports.empty());
        for (const int port : ports) EXPECT_TRUE(port >= 20000 && port <= highest) << port;
      }
    };
    TwoHosts().run(body, body);
  }
}

// What fi_endpoint returns and logs on a new domain, once `others` endpoints are open.
std::pair<int, std::string> open_endpoint_after(size_t others) {
  int result = 0;
  const std::string log = log_of("warn", [&] {
    const std::vector<Endpoint> open(others);
    const Domain domain;
    Fid<fid_ep> ep;
    result = fi_endpoint(domain, domain.info.get(), ep.out(), nullptr);
  });
  return {result, log};
}

TEST(NetReach, AnExhaustedRangeIsAClearError) {
  const Setting low("FI_NET_PORT_LOW_RANGE", "20000");
  const Setting high("FI_NET_PORT_HIGH_RANGE", "20002");
  run_alone([] {
    const auto [result, log] = open_endpoint_after(3);
    EXPECT_EQ(result, -FI_EADDRINUSE);
    EXPECT_NE(log.find("FI_NET_PORT_HIGH_RANGE=20002"), std::string::npos) << log;
  });
}

TEST(NetReach, EncryptionWithoutAKeyIsAClearError) {
  const Setting encrypt("FI_NET_ENCRYPT", "1");
  run_alone([] {
    const auto [result, log] = open_endpoint_after(0);
    EXPECT_EQ(result, -FI_EINVAL);
    EXPECT_NE(log.find("FI_NET_AUTH_KEY"), std::string::npos) << log;
  });
}

TEST(NetReach, EveryPacketCarriesTheDscpOfTheEndpointOrTheDomainOrTheSetting) {
  const Setting setting("FI_NET_DSCP", "12");
  struct Case {
    uint32_t of_endpoint;
    uint32_t of_domain;
    int dscp;
  };
  for (const Case each : {Case{0, 0, 12}, Case{0, FI_TC_LOW_LATENCY, 18},
                          Case{fi_tc_dscp_set(40), FI_TC_LOW_LATENCY, 40}}) {
    const Host host;
    host.shell(chain("others", "filter hook input",
                     "tcp flags & rst != 0 accept; meta l4proto { udp, tcp } ip dscp != " +
                         std::to_string(each.dscp) + " counter drop"));
    const auto hints = [each](fi_info& info) {
      info.tx_attr->tclass = each.of_endpoint;
      info.domain_attr->tclass = each.of_domain;
    };
    run_nodes(2, {.hints = hints}, exchange_until_over_tcp, &host);
    host.shell("nft list table inet others | grep -q 'packets 0 '");
  }
}

}  // namespace
}  // namespace fabtest
