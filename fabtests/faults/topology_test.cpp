// Interfaces that lead nowhere, and paths of every width.
#include <gmock/gmock.h>

#include <fstream>

#include "fabtests/faults/rails.hpp"

namespace fabtest {
namespace {

std::vector<std::string> domains_listed() {
  const Info entries = find_entry(
      {.hints = [](fi_info& hints) { free(std::exchange(hints.domain_attr->name, nullptr)); }});
  std::vector<std::string> names;
  for (const fi_info* entry = entries.get(); entry != nullptr; entry = entry->next) {
    const std::string name = entry->domain_attr->name;
    if (std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
  }
  return names;
}

// A workstation with a container bridge and a VPN, which the kernel lists before its NIC.
struct Workstation {
  Workstation() {
    host.shell(
        "ip link add docker0 type bridge; ip address add 10.78.0.1/16 dev docker0;"
        "ip link set docker0 up;"
        "ip link add tun0 type veth peer name tun0-far; ip link set tun0 arp off up;"
        "ip link set tun0-far up; ip address add 10.79.0.1 peer 10.79.0.2 dev tun0");
    host.link(gateway);
    host.shell("ip route add default via 10.77.0.2");
  }

  void check(const std::function<void()>& body) const {
    run_ranks(
        1, [&](Rank&) { body(); }, &host);
  }

  Host host;
  Host gateway;
};

TEST(NetInterfaces, TheRoutableOneComesFirst) {
  Workstation().check([] { EXPECT_EQ(domains_listed().at(0), "eth0"); });
}

TEST(NetInterfaces, ASettingChoosesAndOrdersThem) {
  const Setting chosen("FI_NET_IFACE", "lo,tun0");
  Workstation().check([] { EXPECT_THAT(domains_listed(), testing::ElementsAre("lo", "tun0")); });
}

TEST(NetInterfaces, TheSettingTakesSubnetsGlobsAndExclusions) {
  const std::pair<const char*, std::vector<std::string>> choices[] = {
      {"10.78.0.0/16", {"docker0"}},
      {"10.79.0.1, 10.76.0.0/15", {"tun0", "eth0"}},
      {"::1/128", {"lo"}},
      {"t*,d?cker[0-9]", {"tun0", "docker0"}},
      {"^docker0,lo", {"eth0", "tun0"}},
      {"^ 127.0.0.0/8, ^::1, ^tun*", {"eth0", "docker0"}},
      {"10.0.0.0/8,^eth0,tun0", {"docker0"}},
      {"tun0,tun*,", {"tun0"}}};
  Workstation().check([&] {
    for (const auto& [list, domains] : choices) {
      const Setting chosen("FI_NET_IFACE", list);
      EXPECT_EQ(domains_listed(), domains) << list;
    }
  });
}

TEST(NetInterfaces, ThatHaveOnlyLinkLocalAddressesCarryAll) {
  const TwoHosts hosts;
  for (const Host* host : {&hosts.first, &hosts.second}) {
    host->shell(numbered("set --", host == &hosts.first ? 1 : 2) +
                "; ip address flush dev eth0; ip address add fe80::$1/64 dev eth0 nodad");
  }
  const auto talk = [](Node& node) {
    EXPECT_EQ(domains_listed().at(0), "eth0");
    exchange_every_size(node);
    exchange_until_over_tcp(node);
  };
  hosts.run(talk, talk);
}

void expect_unreachable(const std::string& cut) {
  const Setting timeout("FI_NET_PEER_TIMEOUT", "1");
  const auto caller = [&](Node& node) {
    const auto names = node.rank.gather_bytes(node.name());
    shell(cut);
    const Bytes out(8);
    node.post_send(node.other, out);
    const Completion error = node.cq.outcome(&out, 3s);
    for (const Bytes& name : names) EXPECT_TRUE(blames(error, node.av, name));
  };
  TwoHosts().run(caller, [](Node& node) { node.rank.gather_bytes(node.name()); });
}

TEST(NetInterfaces, APeerWithNoRouteIsReportedWithBothAddresses) {
  expect_unreachable("ip route flush dev eth0");
}

TEST(NetInterfaces, APeerThatNeverAnswersIsReportedWithBothAddresses) {
  expect_unreachable("ip neighbour replace 10.77.0.2 lladdr 02:00:00:00:00:01 dev eth0");
}

// A counter of the "Ip:" rows of /proc/net/snmp, for this process's host.
uint64_t ip_counter(const std::string& name) {
  std::ifstream table("/proc/self/net/snmp");
  std::string names;
  std::string values;
  std::getline(std::getline(table, names), values);
  std::istringstream name_row(names);
  std::istringstream value_row(values);
  for (std::string each, value; name_row >> each && value_row >> value;) {
    if (each == name) return std::stoull(value);
  }
  throw Failure("no IP counter named " + name);
}

void exchange_unfragmented(Node& node) {
  // veth would carry an offloaded burst whole, whatever its MTU.
  shell("ip link set eth0 gso_max_segs 1");
  exchange_every_size(node);
  EXPECT_EQ(ip_counter("FragCreates"), 0U);
  EXPECT_EQ(ip_counter("ReasmReqds"), 0U);
}

TEST(NetMtu, EverySizeArrivesUnfragmented) {
  for (const auto& [first, second] : {std::pair{1280, 1280}, std::pair{1500, 1500},
                                      std::pair{9000, 9000}, std::pair{9000, 1280}}) {
    SCOPED_TRACE(numbered("MTU", first) + numbered(" and", second));
    const TwoHosts hosts(first);
    hosts.second.shell(numbered("ip link set eth0 mtu", second));
    hosts.run(exchange_unfragmented, exchange_unfragmented);
  }
}

// Two hosts with jumbo frames, and a router between them that forwards only 1280 bytes.
void exchange_through_narrow_router(const std::string& router_setup) {
  const Host router;
  std::array<Host, 2> hosts;
  Job job(2);
  for (int i = 0; i < 2; ++i) {
    const std::string names = numbered("set --", i) + " " + hosts[i].path() + "; ";
    router.shell(names +
                 "ip link add port$1 mtu 9000 type veth peer name eth0 mtu 9000 netns $2;"
                 "ip address add 10.77.$1.254/24 dev port$1 noprefixroute; ip link set port$1 up;"
                 "ip route add 10.77.$1.0/24 dev port$1 mtu lock 1280");
    hosts[i].shell(names +
                   "ip address add 10.77.$1.1/24 dev eth0; ip link set eth0 up;"
                   "ip route add default via 10.77.$1.254;"
                   "timeout 10 sh -c 'until ip link show eth0 | grep -q \"state UP\"; do :; done'");
    hosts[i].interface = "eth0";
  }
  router.shell("echo 1 >/proc/sys/net/ipv4/ip_forward;" + router_setup);
  for (int i = 0; i < 2; ++i) job.start(i, as_node(exchange_unfragmented), &hosts[i]);
  job.join();
}

TEST(NetMtu, ANarrowerHopIsLearntFromIcmp) { exchange_through_narrow_router(""); }

TEST(NetMtu, ANarrowerHopThatSaysNothingIsFoundOut) { exchange_through_narrow_router(kMuteIcmp); }

}  // namespace
}  // namespace fabtest
