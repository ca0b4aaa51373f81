// Which ports are offered, and with which GID, partition and traffic class.
#include "fabtests/verbs/fabric_scenes.hpp"

namespace fabtest {
namespace {

using Names = std::vector<std::string>;

Names listed_domains() {
  Names names;
  const Info entries = find_entry(on_nic(nullptr));
  for (const fi_info* entry = entries.get(); entry; entry = entry->next) {
    if (names.empty() || names.back() != entry->domain_attr->name)
      names.emplace_back(entry->domain_attr->name);
  }
  return names;
}

std::string gid_on(const char* nic) { return find_entry(on_nic(nic))->nic->link_attr->address; }

TEST(Listing, LeavesOutAPortWithoutDatagrams) {
  on_fabric(Link::kRoce, [] {
    fabric()->nics["nic1"].has_ud = false;
    const std::string log = log_of("warn", [] {
      EXPECT_EQ(listed_domains(), (Names{"nic2", "nic3", "lo"}));
    });
    EXPECT_NE(log.find("UD queue pair"), std::string::npos) << log;
  });
}

TEST(Listing, PutsALinkLocalRocePortAfterUdp) {
  on_fabric(Link::kRoce, [] {
    shell("ip address replace fe80::1/64 dev lo");
    fabric()->nics["nic1"].gids.erase(3);
    EXPECT_EQ(listed_domains(), (Names{"nic2", "nic3", "lo", "nic1"}));
    const Setting chosen("FI_NET_IFACE", "nic1,lo");
    EXPECT_EQ(listed_domains(), (Names{"nic1", "lo"}));
  });
  on_fabric(Link::kInfiniBand, [] { EXPECT_EQ(listed_domains().front(), "nic1"); });
}

TEST(Listing, TakesNoGidOfAnotherNamespace) {
  on_fabric(Link::kRoce, [] {
    fabric()->nics["nic1"].gids[1] = {"::ffff:127.9.9.9"};
    fabric()->nics["nic1"].gids[2] = {"::ffff:127.0.0.1", /*interface=*/77};
    fabric()->nics["nic3"].gids = {{0, {"::ffff:127.9.9.8"}}};
    EXPECT_EQ(gid_on("nic1"), "::ffff:127.0.0.1");
    EXPECT_EQ(listed_domains(), (Names{"nic1", "nic2", "lo"}));
    TwoEnds().expect_every_way();
    const auto routes = fabric()->routes;
    for (const ibv_ah_attr& route : routes) EXPECT_EQ(route.grh.sgid_index, 3);
  });
}

TEST(Listing, HasEveryPortOfALargeDevice) {
  on_fabric(Link::kRoce, [] {
    fabric()->nics["nic1"].ports = 12;
    EXPECT_EQ(listed_domains().size(), 12U + 3);
  });
}

TEST(OldKernel, RingsAreMadeSafeFromFork) {
  on_fabric(Link::kRoce, [] {
    fabric()->fork_status = IBV_FORK_DISABLED;
    TwoEnds ends;
    // A child would lack the pages of a registered buffer, which the user has not agreed to.
    EXPECT_EQ(carry(ends.one, ends.two, kLongMessage), Way::kDatagrams);
    EXPECT_EQ(fabric()->forkable_rings, 0U);
  });
}

TEST(OldKernel, PortsAreLeftOutIfItIsTooLateForThat) {
  on_fabric(Link::kRoce, [] {
    fabric()->fork_status = IBV_FORK_DISABLED;
    fabric()->has_registered = true;
    const std::string log = log_of("warn", [] { EXPECT_EQ(listed_domains(), Names{"lo"}); });
    EXPECT_NE(log.find("RDMAV_FORK_SAFE=1"), std::string::npos) << log;
  });
}

TEST(Partition, IsTheFirstOfWhichThePortIsAFullMember) {
  on_fabric(Link::kInfiniBand, [] {
    fabric()->nics["nic1"].partitions = {0x7fff, 0x8000, 0x8012, 0x8034};
    fabric()->nics["nic2"].partitions = {0x7fff, 0x8012};
    TwoEnds ends;
    EXPECT_TRUE(std::string(ends.one.info().fabric_attr->name).ends_with("-0012"));
    ends.expect_every_way();
  });
}

TEST(Partition, FollowsItsSetting) {
  on_fabric(Link::kInfiniBand, [] {
    fabric()->nics["nic1"].partitions = {0x8001, 0x0034, 0x8034};
    fabric()->nics["nic2"].partitions = {0x8002, 0x0034};
    const std::string log = log_of("warn", [] {
      for (const char* spelling : {"0x34", " 0X8034 ", "52"}) {
        const Setting partition("FI_NET_PKEY", spelling);
        EXPECT_EQ(listed_domains(), (Names{"nic1", "nic2", "lo"}));
        TwoEnds().expect_every_way();
      }
    });
    EXPECT_NE(log.find("FI_NET_PKEY=0x34"), std::string::npos) << log;
  });
}

// On datagrams and on RDMA reads alike.
void expect_marking(uint32_t tclass, int traffic_class, int service_level) {
  fabric()->routes.clear();
  TwoEnds({.hints = [=](fi_info& hints) { hints.tx_attr->tclass = tclass; }}).expect_every_way();
  const auto routes = fabric()->routes;
  EXPECT_GE(routes.size(), 4U);
  for (const ibv_ah_attr& route : routes) {
    EXPECT_EQ(route.grh.traffic_class, traffic_class);
    EXPECT_EQ(route.sl, service_level);
  }
}

TEST(TrafficClass, OnRoceComesFromTclassOrElseFromTheSettings) {
  on_fabric(Link::kRoce, [] {
    expect_marking(FI_TC_UNSPEC, 0, 0);
    const Setting dscp("FI_NET_DSCP", "10");
    expect_marking(FI_TC_UNSPEC, 40, 1);
    const Setting whole_byte("FI_NET_TRAFFIC_CLASS", "106");
    expect_marking(FI_TC_UNSPEC, 106, 3);
    expect_marking(fi_tc_dscp_set(46), 184, 5);
    const Setting level("FI_NET_SERVICE_LEVEL", "2");
    expect_marking(FI_TC_LOW_LATENCY, 72, 2);
  });
}

TEST(ServiceLevel, OnInfiniBandComesFromItsSettingAlone) {
  on_fabric(Link::kInfiniBand, [] {
    expect_marking(FI_TC_DEDICATED_ACCESS, 0, 0);
    const Setting level("FI_NET_SERVICE_LEVEL", "12");
    expect_marking(FI_TC_UNSPEC, 0, 12);
  });
}

TEST(ServiceLevel, AboveThePrioritiesOfEthernetIsRefusedOnRoce) {
  const Setting level("FI_NET_SERVICE_LEVEL", "8");
  on_fabric(Link::kRoce, [] {
    const std::string log = log_of("warn", [] { EXPECT_THROW(TwoEnds(), Failure); });
    EXPECT_NE(log.find("FI_NET_SERVICE_LEVEL=8"), std::string::npos) << log;
  });
}

}  // namespace
}  // namespace fabtest
