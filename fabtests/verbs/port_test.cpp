// Ports as domains: how they are listed, named and found, and how they fail. The devices are those
// of scripts/lib/guest/session.sh.
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

Info all_entries() {
  return find_entry(
      {.hints = [](fi_info& hints) { free(std::exchange(hints.domain_attr->name, nullptr)); }});
}

std::vector<std::string> domains_of(const Info& entries) {
  std::vector<std::string> names;
  for (const fi_info* entry = entries.get(); entry; entry = entry->next) {
    names.emplace_back(entry->domain_attr->name);
  }
  return names;
}

std::string printed(const Av& av, const Bytes& name) {
  char text[128];
  size_t size = sizeof text;
  return fi_av_straddr(av, name.data(), text, &size);
}

size_t verbs_holdings() {
  size_t count = 0;
  for (const auto& link : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    count += read_symlink(link, ignored).string().find("infiniband") != std::string::npos;
  }
  std::ifstream maps("/proc/self/maps");
  for (std::string line; getline(maps, line);) count += line.find("/uverbs") != std::string::npos;
  return count;
}

TEST(Ports, ComeFirstUnlessASettingSaysOtherwise) {
  run_alone([] {
    const Info entries = all_entries();
    auto names = domains_of(entries);
    EXPECT_EQ(names.back(), "lo");
    names.resize(3);
    EXPECT_EQ(names, (std::vector<std::string>{"rxe0", "rxe1", "rxe2"}));
    EXPECT_STREQ(entries->fabric_attr->name, "roce-10.88.0.0/24");
    EXPECT_STREQ(entries->next->next->fabric_attr->name, "roce-10.89.0.0/24");
    EXPECT_EQ(entries->next->next->nic->link_attr->mtu, 1024U);

    const Setting order("FI_NET_IFACE", "lo,rxe2");
    EXPECT_EQ(domains_of(all_entries()).front(), "lo");
    EXPECT_EQ(domains_of(all_entries()).back(), "rxe2");
  });
}

TEST(Ports, DescribeTheirNicInEveryCopy) {
  run_alone([] {
    const Info copy(fi_dupinfo(find_entry({}).get()));
    const fi_device_attr& device = *copy->nic->device_attr;
    const fi_link_attr& link = *copy->nic->link_attr;
    for (const char* part : {device.device_id, device.device_version, device.vendor_id,
                             device.driver, device.firmware}) {
      EXPECT_NE(part, nullptr);
    }
    EXPECT_STREQ(device.name, "rxe0");
    EXPECT_STREQ(link.address, "::ffff:10.88.0.1");
    EXPECT_STREQ(link.network_type, "Ethernet");
    EXPECT_EQ(link.mtu, 4096U);
    EXPECT_GT(link.speed, 0U);
    EXPECT_EQ(copy->nic->bus_attr->bus_type, FI_BUS_UNSPEC);
    EXPECT_NE(strstr(fi_tostr(copy.get(), FI_TYPE_INFO), "nic: rxe0"), nullptr);
  });
}

TEST(Ports, UseTheGidThatASettingNames) {
  run_alone([] {
    const std::string log = log_of("warn", [] {
      const Setting missing("FI_NET_GID_INDEX", "200");
      EXPECT_THROW(find_entry({}), Failure);
    });
    EXPECT_NE(log.find("FI_NET_GID_INDEX=200"), std::string::npos) << log;
    const Setting link_local("FI_NET_GID_INDEX", "0");
    EXPECT_TRUE(std::string(find_entry({})->nic->link_attr->address).starts_with("fe80:"));
  });
}

TEST(WellKnownPort, LeadsToTheEndpointEvenIfItIsAway) {
  run_ranks(2, [](Rank& rank) {
    if (rank.id() == 0) {
      Endpoint server({.node = "10.88.0.1", .service = "7001"});
      EXPECT_THROW(Endpoint({.service = "7001"}), Failure);
      rank.publish("name", server.name());
      rank.await("resolved", Meanwhile::kIdle);
      EXPECT_TRUE(holds_pattern(server.receive(100), 1));
      return rank.barrier();
    }
    const Bytes name = rank.await("name");
    fi_info* found = nullptr;
    FI_CHECK(fi_getinfo(kApiVersion, "10.88.0.1", "7001", 0, make_hints({}).get(), &found));
    const Info entry(found);
    Bytes without_token = name;
    std::fill(without_token.end() - 8, without_token.end(), 0);
    EXPECT_NE(without_token, name);
    EXPECT_TRUE(
        same_bytes({static_cast<uint8_t*>(entry->dest_addr), entry->dest_addrlen}, without_token));

    Endpoint client;
    fi_addr_t server = FI_ADDR_NOTAVAIL;
    EXPECT_NE(fi_av_insertsvc(client.av, "10.88.0.1", "7002", &server, 0, nullptr), 1);
    EXPECT_EQ(fi_av_insertsvc(client.av, "localhost", "7001", &server, 0, nullptr), 1);
    const std::string text = printed(client.av, name);
    EXPECT_EQ(fi_av_insertsvc(client.av, text.c_str(), nullptr, &server, 0, nullptr), 1);
    rank.publish("resolved");
    client.send(server, pattern(1, 100));
    rank.barrier();
  });
}

// Waiting for the peer's timeout instead would outlast the test's patience.
TEST(VerbsFailure, AKilledPeerIsNoticedThoughItsChildLives) {
  const Setting never("FI_NET_PEER_TIMEOUT", "0");
  Job job(2);
  job.start(0, as_node([](Node& node) {
              greet(node);
              const Bytes out = pattern(0, kMiB);
              node.post_send(node.other, out);
              progress_for(300ms);
              node.rank.publish("posted");
              EXPECT_EQ(node.cq.outcome(&out).err, FI_ECONNRESET);
              node.rank.publish("noticed");
            }));
  job.start(1, as_node([](Node& node) {
              greet(node);
              if (fork() != 0) live_until_killed();
              node.rank.await("noticed", Meanwhile::kIdle);
              _exit(0);
            }));
  job.await("posted");
  job.kill(1);
  job.join(0);
}

TEST(VerbsFailure, APortThatStaysDownFailsWhatIsPending) {
  const ShortPeerTimeout timeout;
  const auto on_rxe2 = [](Rank&) { target().domain = "rxe2"; };
  run_ranks(2, as_node(on_rxe2, [](Node& node) {
              greet(node);
              if (node.first()) shell("ip link set d0 down");
              node.rank.barrier();
              doze_for(1s);  // so that the port's time runs out before the peer's
              const Bytes out = pattern(0, kMiB);
              node.post_send(node.other, out);
              EXPECT_EQ(node.cq.outcome(&out).err, FI_ENETDOWN);
            }));
  shell("ip link set d0 up");
}

TEST(VerbsFork, AChildHoldsNothingOfTheDevice) {
  run_ranks(2, [](Rank& rank) {
    find_entry({});
    const size_t of_other_providers = verbs_holdings();
    as_node([&](Node& node) {
      const auto exchange = [&] {
        const Bytes out = pattern(0, 100 * kKiB);
        node.post_send(node.other, out);
        EXPECT_TRUE(holds_pattern(node.receive(out.size()), 0));
        node.cq.wait(&out);
      };
      exchange();
      EXPECT_GT(verbs_holdings(), of_other_providers);
      const pid_t child = fork();
      if (child == 0) exit(verbs_holdings() == of_other_providers ? 0 : 1);
      int status = -1;
      wait_until("the child to end", [&] { return waitpid(child, &status, WNOHANG) == child; });
      EXPECT_EQ(status, 0);
      exchange();
    })(rank);
    EXPECT_EQ(verbs_holdings(), of_other_providers);
  });
}

}  // namespace
}  // namespace fabtest
