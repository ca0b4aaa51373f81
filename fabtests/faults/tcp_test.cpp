// TCP beside the datagrams, on the kernel's own network between the test's namespaces.
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fabtests/faults/rails.hpp"

namespace fabtest {
namespace {

void on_both(const TwoHosts& hosts, const NodeBody& body) { hosts.run(body, body); }

// A reset for one in so many of the TCP packets that arrive, unless they make a connection.
std::string resets(int odds) {
  return firewall("tcp flags & (syn | rst) == 0 numgen random mod " + std::to_string(odds) +
                  " == 0 counter reject with tcp reset");
}

TEST(NetTcp, CarriesBulkButNoShortMessage) {
  on_both(TwoHosts(), [](Node& node) {
    for (int turn = 0; turn < 100; ++turn) greet(node);
    EXPECT_EQ(node.stats().net.tcp_links, 0U);
    exchange_until_over_tcp(node);
    const uint64_t before = node.stats().net.tcp_tx_bytes;
    greet(node);
    EXPECT_EQ(node.stats().net.tcp_tx_bytes, before);
    EXPECT_EQ(node.stats().net.tcp_only_peers, 0U);
    exchange_every_size(node);
  });
}

TEST(NetTcp, CarriesEncryptedBulk) {
  const Setting key("FI_NET_AUTH_KEY", "a key");
  const Setting encrypt("FI_NET_ENCRYPT", "1");
  on_both(TwoHosts(), [](Node& node) {
    exchange_until_over_tcp(node);
    exchange_every_size(node);
  });
}

TEST(NetTcp, CarriesAllWhereUdpIsDroppedOrRejected) {
  for (const std::string verdict : {"drop", "reject"}) {
    const TwoHosts hosts;
    hosts.second.shell(firewall("meta l4proto udp " + verdict));
    on_both(hosts, [](Node& node) {
      exchange_every_size(node);
      EXPECT_EQ(node.stats().net.tcp_only_peers, 1U);
    });
  }
}

TEST(NetTcp, TakesOverWhenUdpStopsInMidTransferAndGivesBack) {
  on_both(TwoHosts(), [](Node& node) {
    greet(node);
    exchange_bulk(node, kRendezvous, [] { shell(firewall("meta l4proto udp drop")); });
    greet(node);
    EXPECT_EQ(node.stats().net.tcp_only_peers, 1U);
    node.rank.barrier();
    if (node.first()) shell(kRemoveFirewall);
    for (int turn = 0;
         node.rank.gather(node.stats().net.tcp_only_peers) != std::vector<uint64_t>(2); ++turn) {
      ASSERT_LT(turn, 200) << "UDP is never used again";
      exchange_bulk(node, kKiB);
      progress_for(50ms);
    }
  });
}

TEST(NetTcp, IsNotNeededFromTheStartOrFromMidTransfer) {
  for (const bool from_start : {true, false}) {
    on_both(TwoHosts(), [=](Node& node) {
      if (!from_start) exchange_until_over_tcp(node);
      exchange_bulk(node, kRendezvous, [] { shell(firewall("meta l4proto tcp drop")); });
      exchange_every_size(node);
    });
  }
}

// SIGPIPE keeps its default, so it would end the rank.
TEST(NetTcp, LosesAndRepeatsNothingThroughResets) {
  for (const char* tcp : {"auto", "yes"}) {
    const Setting setting("FI_NET_TCP", tcp);
    on_both(TwoHosts(), [](Node& node) {
      signal(SIGPIPE, SIG_DFL);
      exchange_until_over_tcp(node);
      shell(resets(60));
      const auto has_been_reset = [] {
        return std::system("nft list ruleset | grep -q 'packets 0 '") != 0;
      };
      for (int turn = 0; turn < 3 || node.rank.gather(int{has_been_reset()}) == std::vector{0, 0};
           ++turn) {
        ASSERT_LT(turn, 100) << "no packet is reset";
        exchange_every_size(node);
      }
    });
  }
}

TEST(NetTcp, IsLeftAloneWhenOneSideForbidsIt) {
  const TwoHosts hosts;
  const auto body = [](Node& node) {
    exchange_every_size(node);
    EXPECT_EQ(node.stats().net.tcp_tx_bytes, 0U);
    if (node.first()) shell("test -z \"$(ss -Hatn)\"");
  };
  Job job(2);
  job.start(1, as_node(body), &hosts.second);
  const Setting forbidden("FI_NET_TCP", "no");
  job.start(0, as_node(body), &hosts.first);
  job.join();
}

sockaddr_in address_of(const Bytes& name) {
  sockaddr_in address{};
  memcpy(&address, name.data(), offsetof(sockaddr_in, sin_zero));
  return address;
}

TEST(NetTcp, APortThatAnotherProgramHasIsLeftToIt) {
  const TwoHosts hosts;
  const auto take_port = [](Rank&) {
    const sockaddr_in address{AF_INET, htons(7100)};
    const int other = socket(AF_INET, SOCK_STREAM, 0);
    ASSERT_EQ(bind(other, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    ASSERT_EQ(listen(other, 8), 0);
  };
  Job job(2);
  job.start(0, as_node(exchange_every_size), &hosts.first);
  job.start(
      1,
      [&](Rank& rank) {
        take_port(rank);
        as_node(exchange_every_size, {.node = "10.77.0.2", .service = "7100"})(rank);
        shell("ss -Hltn 'sport = :7100' | grep -Eq '^LISTEN +0 '");  // nobody has called it
      },
      &hosts.second);
  job.join();
}

TEST(NetTcp, ReachesTheEndpointItself) {
  for (const char* tcp : {"auto", "yes"}) {
    const Setting setting("FI_NET_TCP", tcp);
    run_alone([] {
      Endpoint endpoint;
      const fi_addr_t self = endpoint.av.insert(endpoint.name());
      for (uint64_t turn = 0; turn < 3 || endpoint.stats().net.tcp_rx_bytes == 0; ++turn) {
        ASSERT_LT(turn, 200U) << "nothing takes TCP";
        const Bytes out = pattern(turn, kMiB);
        endpoint.post_send(self, out);
        ASSERT_TRUE(holds_pattern(endpoint.receive(kMiB), turn));
        endpoint.cq.wait(&out);
      }
    });
  }
}

TEST(NetTcp, AForkedChildHidesNoDeath) {
  const Setting forced("FI_NET_TCP", "yes");
  Job job(2);
  job.start(0, [](Rank& rank) {
    Node node(rank, {});
    greet(node);
    Bytes in(8);
    node.post_receive(in, 1, node.other);
    const auto child = rank.await_value<pid_t>("child");
    rank.publish("ready");
    EXPECT_EQ(node.cq.outcome(&in).err, FI_ECONNRESET);
    kill(child, SIGKILL);
  });
  job.start(1, [](Rank& rank) {
    Node node(rank, {});
    greet(node);
    const pid_t child = fork();
    if (child == 0) _exit(static_cast<int>(sleep(60)));
    rank.publish_value("child", child);
    rank.await("ready");
    _exit(0);
  });
  job.join();
}

TEST(NetTcp, StrangersConnectionsUseUpNothing) {
  const Setting forced("FI_NET_TCP", "yes");
  constexpr size_t kStrangers = 400;
  const auto call_as_strangers = [](Node& node) {
    const sockaddr_in target = address_of(name_of_other(node));
    for (size_t count = 0; count < kStrangers; ++count) {
      const int stranger = socket(AF_INET, SOCK_STREAM, 0);
      ASSERT_EQ(connect(stranger, reinterpret_cast<const sockaddr*>(&target), sizeof target), 0);
      // Silence, noise, and the start of a long packet.
      const std::string_view words =
          std::array{"", "GET / HTTP/1.1\r\n", "\x20\x03\xff\xff"}.at(count % 3);
      send(stranger, words.data(), words.size(), MSG_NOSIGNAL);
    }
    exchange_every_size(node);
  };
  TwoHosts().run(call_as_strangers, [](Node& node) {
    const size_t before = Holdings::now().descriptors;
    name_of_other(node);
    exchange_every_size(node);
    EXPECT_LE(Holdings::now().descriptors, before + 64 + 4);
  });
}

// NETSHM_TEST_PEERS=4096 is the full size, and has a limit of 1,024 descriptors.
TEST(NetTcp, MorePeersThanDescriptorsAreServedWithoutUdp) {
  const size_t count = env_number("NETSHM_TEST_PEERS", 256);
  const TwoHosts hosts;
  hosts.second.shell(firewall("meta l4proto udp drop"));
  const auto clients = [=](Node& node) {
    std::list<Endpoint> endpoints;
    std::list<Bytes> names;
    std::list<Bytes> answers;
    for (size_t id = 0; id < count; ++id) {
      Endpoint& endpoint = endpoints.emplace_back(node, Config{});
      endpoint.post_receive(answers.emplace_back(20 * kKiB));
    }
    for (size_t id = 0; Endpoint & endpoint : endpoints)
      post_acknowledged_send(endpoint, node.other, names.emplace_back(endpoint.name()), id++);
    node.cq.drain(2 * count);
    for (size_t id = 0; const Bytes& answer : answers) EXPECT_TRUE(holds_pattern(answer, id++));
    node.rank.await("answered");
  };
  const auto server = [=](Node& node) {
    std::vector<fi_addr_t> peers(count);
    for (size_t id = 0; id < count; ++id)
      peers[id] = node.av.insert(node.receive(sizeof(sockaddr_in), id));
    std::list<Bytes> answers;
    for (size_t id = 0; id < count; ++id)
      post_acknowledged_send(node, peers[id], answers.emplace_back(pattern(id, 20 * kKiB)));
    node.cq.drain(count);
    EXPECT_EQ(node.stats().net.tcp_only_peers, count);
    EXPECT_LT(Holdings::now().descriptors, count / 4);
    node.rank.publish("answered");
  };
  const auto limit_descriptors = [](size_t most) {
    return [most](Rank&) {
      rlimit limit{};
      getrlimit(RLIMIT_NOFILE, &limit);
      limit.rlim_cur = std::min<size_t>(most, limit.rlim_max);
      ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    };
  };
  Job job(2);
  job.start(0, as_node(limit_descriptors(SIZE_MAX), clients), &hosts.first);
  job.start(1, as_node(limit_descriptors(count / 4), server), &hosts.second);
  job.join();
}

}  // namespace
}  // namespace fabtest
