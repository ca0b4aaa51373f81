// FI_NET_RAILS, between hosts that have two links.
#include "fabtests/faults/rails.hpp"

namespace fabtest {
namespace {

constexpr size_t kBulk = kMiB;

struct HostsWithTwoLinks : TwoHosts {
  // `stem` is that of eth1's addresses, which end in 1 and 2.
  explicit HostsWithTwoLinks(const std::string& stem = "10.77.1.") {
    first.shell("ip link add eth1 type veth peer name eth1 netns " + second.path());
    first.shell("ip address add " + stem + "1/24 dev eth1; ip link set eth1 up");
    second.shell("ip address add " + stem + "2/24 dev eth1; ip link set eth1 up");
    for (const Host* host : {&first, &second}) {
      // One link is as fast as the processors, unless it is shaped.
      host->shell(
          "for link in eth0 eth1; do"
          "  tc qdisc add dev $link root tbf rate 400mbit burst 32k limit 1m; done;"
          "timeout 10 sh -c 'until ip link show eth1 | grep -q \"state UP\"; do :; done'");
    }
  }
  void run(const NodeBody& body) const { TwoHosts::run(body, body); }
};

std::vector<std::string> ipv4_domains() {
  const Info entries = find_entry({.hints = [](fi_info& hints) {
    free(std::exchange(hints.domain_attr->name, nullptr));
    hints.addr_format = FI_SOCKADDR_IN;
  }});
  std::vector<std::string> names;
  for (const fi_info* entry = entries.get(); entry != nullptr; entry = entry->next)
    names.emplace_back(entry->domain_attr->name);
  return names;
}

TEST(NetRails, AreOneEntry) {
  using Names = std::vector<std::string>;
  const HostsWithTwoLinks hosts;
  const auto check = [](Rank&) {
    for (const auto& [list, domains] : {std::pair{" eth1, eth0", Names{"eth1", "lo"}},
                                        {"10.77.0.0/16", {"eth0", "lo"}},
                                        {"^eth0", {"eth1", "eth0", "lo"}},
                                        {"absent", {"eth0", "eth1", "lo"}}}) {
      const Setting rails("FI_NET_RAILS", list);
      EXPECT_EQ(ipv4_domains(), domains) << list;
    }
    EXPECT_EQ(rails_of(Endpoint()).size(), 1U);
    const Setting rails("FI_NET_RAILS", "eth1,eth0");
    const auto used = rails_of(Endpoint());
    ASSERT_EQ(used.size(), 2U);
    EXPECT_STREQ(used[0].name, "eth0");
    EXPECT_STREQ(used[1].name, "eth1");
    const Setting nonsense("FI_NET_RAILS", "10.0.0.0/99");
    EXPECT_THROW(ipv4_domains(), Failure);
  };
  run_ranks(1, check, &hosts.first);
}

TEST(NetRails, AllCarryTcpWhereUdpIsDroppedAndOneMayFail) {
  const Setting rails("FI_NET_RAILS", "eth*");
  const HostsWithTwoLinks hosts;
  hosts.second.shell(firewall("meta l4proto udp drop"));
  hosts.run([](Node& node) {
    lose_and_regain_rail(node, kBulk, 1, "ip link set eth1 down", "ip link set eth1 up");
    for (const netshm_rail_stats& rail : rails_of(node))
      EXPECT_EQ(rail.tcp_tx_bytes, rail.tx_bytes);
  });
}

TEST(NetRails, TheFirstGoesDownAndReturns) {
  const Setting rails("FI_NET_RAILS", "eth*");
  HostsWithTwoLinks().run([](Node& node) {
    lose_and_regain_rail(node, kBulk, 0, "ip link set eth0 down", "ip link set eth0 up");
  });
}

TEST(NetRails, TheSecondSilentlyDropsAllUnderEncryption) {
  const Setting rails("FI_NET_RAILS", "eth*");
  const Setting key("FI_NET_AUTH_KEY", "a key");
  const Setting encrypt("FI_NET_ENCRYPT", "1");
  HostsWithTwoLinks().run([](Node& node) {
    lose_and_regain_rail(node, kBulk, 1,
                         "nft 'add table ip cut; add chain ip cut in { type filter hook input "
                         "priority 0; }; add rule ip cut in iifname eth1 drop'",
                         "nft delete table ip cut");
  });
}

TEST(NetRails, ASleeperWakesForTheRailThatIsLeft) {
  const Setting rails("FI_NET_RAILS", "eth*");
  const auto body = as_node(
      [](Node& node) {
        use_both_rails(node, kBulk);
        if (node.first()) {
          shell("ip link set eth0 down");
          return node.send(node.other, pattern(1, 8), 1);
        }
        Bytes in(8);
        node.post_receive(in, 1);
        fi_cq_tagged_entry entry{};
        EXPECT_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, static_cast<int>(scaled(5s).count())),
                  1);
        EXPECT_TRUE(holds_pattern(in, 1));
      },
      {.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}});
  const HostsWithTwoLinks hosts;
  Job job(2);
  job.start(0, body, &hosts.first);
  job.start(1, body, &hosts.second);
  job.join();
}

TEST(NetRails, InOneSubnetEachUseTheirOwnInterface) {
  const Setting rails("FI_NET_RAILS", "eth*");
  for (const char* tcp : {"no", "yes"}) {
    const Setting setting("FI_NET_TCP", tcp);
    HostsWithTwoLinks("10.77.0.1").run([](Node& node) {
      use_both_rails(node, kBulk);
      EXPECT_GT(bytes_sent_on("eth1"), kBulk / 8);
    });
  }
}

TEST(NetRails, InOneSubnetStillReachTheirOwnHost) {
  const HostsWithTwoLinks hosts("10.77.0.1");
  const auto body = [](Rank& rank) {
    target().domain = rank.id() == 0 ? "eth0" : "eth1";
    as_node(exchange_every_size)(rank);
  };
  run_ranks(2, body, &hosts.first);
}

// The first host has both its interfaces on one switch, and a program takes the second of them.
TEST(NetRails, AShadowedInterfaceOnASwitchWorksWhateverTheKernelFilters) {
  for (const std::string filter : {"0", "1"}) {
    for (const char* tcp : {"no", "yes"}) {
      const Setting setting("FI_NET_TCP", tcp);
      const HostsWithTwoLinks hosts("10.77.0.1");
      hosts.second.shell(
          "ip link add switch type bridge; ip address add 10.77.0.2/24 dev switch;"
          "for port in eth0 eth1; do ip address flush $port; ip link set $port master switch; done;"
          "ip link set switch up");
      hosts.first.shell("echo " + filter + " > /proc/sys/net/ipv4/conf/all/rp_filter");
      const auto on = [](const char* domain, const Host& host) {
        return [domain, &host](Rank& rank) {
          host.enter();
          target().domain = domain;
          as_node(exchange_every_size)(rank);
        };
      };
      run_ranks(2, [&](Rank& rank) {
        rank.id() == 0 ? on("eth1", hosts.first)(rank) : on("switch", hosts.second)(rank);
      });
    }
  }
}

void expect_delivery(Endpoint& from, fi_addr_t to) {
  const Bytes out = pattern(1, 8);
  post_acknowledged_send(from, to, out);
  EXPECT_EQ(from.cq.outcome(&out, 5s).err, 0);
}

TEST(NetRails, ANewPeerOnAKnownHostIsReachedWithoutTheFirst) {
  const Setting rails("FI_NET_RAILS", "eth*");
  for (const std::string& cut :
       {firewall("iifname eth0 drop"), std::string("ip link set eth0 down")}) {
    HostsWithTwoLinks().run([&](Node& node) {
      const Endpoint newcomer(node, {});
      const Bytes name = node.rank.gather_bytes(newcomer.name()).at(1);
      use_both_rails(node, kBulk);
      shell(cut);
      node.rank.barrier();
      if (node.first()) expect_delivery(node, node.av.insert(name));
      node.rank.barrier();
    });
  }
}

TEST(NetRails, OneThatWasSilentAtFirstContactIsAdoptedDuringAnOutage) {
  const Setting rails("FI_NET_RAILS", "eth*");
  const HostsWithTwoLinks hosts;
  for (const Host* host : {&hosts.first, &hosts.second}) host->shell(firewall("iifname eth1 drop"));
  hosts.run([](Node& node) {
    greet(node);
    doze_for(300ms);
    shell("nft add rule inet fault in iifname eth0 drop");
    node.rank.barrier();
    const Bytes out = pattern(1, 8);
    if (node.first()) post_acknowledged_send(node, node.other, out);
    doze_for(1s);
    shell("nft 'flush chain inet fault in; add rule inet fault in iifname eth0 drop'");
    EXPECT_TRUE(!node.first() || node.cq.outcome(&out, 5s).err == 0);
  });
}

TEST(NetRails, OneThatWasDownAtTheStartIsAdopted) {
  const Setting rails("FI_NET_RAILS", "eth*");
  const HostsWithTwoLinks hosts;
  hosts.second.shell("ip link set eth1 down");
  hosts.run([](Node& node) {
    greet(node);
    shell("ip link set eth1 up");
    use_both_rails(node, kBulk);
  });
}

}  // namespace
}  // namespace fabtest
