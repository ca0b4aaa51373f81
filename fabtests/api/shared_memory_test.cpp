// The composite's peer: when it comes to be, and the option that forbids it.

#include <filesystem>
#include <fstream>

#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

constexpr int kPermitted = FI_OPT_SHARED_MEMORY_PERMITTED;

size_t lines_with(const char* path, std::string_view word) {
  std::ifstream file(path);
  size_t count = 0;
  for (std::string line; std::getline(file, line);) count += line.find(word) != std::string::npos;
  return count;
}

// Mappings of shared memory, its descriptors, and the abstract sockets by which peers find it.
size_t shared_memory_held() {
  size_t count =
      lines_with("/proc/self/maps", "memfd:") + lines_with("/proc/self/maps", "/dev/shm");
  for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    count += read_symlink(fd, gone).string().starts_with("/memfd:");
  }
  return count + lines_with("/proc/self/net/unix", " @") -
         lines_with("/proc/self/net/unix", " @netshm-inspect.");  // the tool's, on every entry
}

// Sends 1 MiB and a small message, and tells how many bytes crossed the NIC meanwhile. On `lo` the
// kernel's count is a witness; elsewhere the provider's own must do.
uint64_t network_bytes_of_talk(Endpoint& from, Endpoint& to) {
  const auto count = [&] {
    return target().on_loopback() ? bytes_sent_on("lo") : to.stats().net.rx_bytes;
  };
  const uint64_t before = count();
  const fi_addr_t address = from.av.insert(to.name());
  for (const size_t size : {kMiB, size_t{8}}) {
    const Bytes message = pattern(size, size);
    from.post_send(address, message);
    EXPECT_TRUE(same_bytes(to.receive(size), message));
    from.cq.wait(&message);
  }
  return count() - before;
}

TEST(LazyPeer, NothingOfItExistsBeforeTheFirstEndpoint) {
  SKIP_UNLESS(target().composite());
  run_alone([] {
    const auto domain = std::make_shared<Domain>();
    const Av av(*domain);
    const Cq cq(*domain);
    const Counter counter(*domain);
    const Region region(*domain, 100);
    EXPECT_EQ(shared_memory_held(), 0U);
    Endpoint endpoint(domain, {});
    endpoint.send(endpoint.av.insert(endpoint.name()), {});
    EXPECT_GT(shared_memory_held(), 0U);
  });
}

TEST(LazyPeer, SeesTheAddressesAndRegionsThatCameBeforeIt) {
  SKIP_UNLESS(target().composite());
  run_ranks(2, [](Rank& rank) {
    if (rank.id() == 0) {
      Endpoint early;
      rank.publish("early", early.name());
      const fi_addr_t late = early.av.insert(rank.await("late"));
      EXPECT_EQ(fetch_add(early, late, rank.await_value<Remote>("region"), 1), 41U);
      early.send(late, {});
      rank.barrier();
      return;
    }
    Domain domain;
    Av av(domain);
    Cq cq(domain);
    Region region(domain, 8);
    region.at<uint64_t>() = 41;
    const fi_addr_t early = av.insert(rank.await("early"));
    Fid<fid_ep> ep;
    FI_CHECK(fi_endpoint(domain, domain.info.get(), ep.out(), nullptr));
    FI_CHECK(fi_ep_bind(ep, av.fid(), 0));
    FI_CHECK(fi_ep_bind(ep, cq.fid(), FI_TRANSMIT | FI_RECV));
    FI_CHECK(fi_enable(ep));
    rank.publish_value("region", region.remote());
    rank.publish("late", name_of(ep.fid()));
    FI_CHECK(receive_tagged(ep, {.peer = early}));
    EXPECT_EQ(cq.next().source, early);
    EXPECT_GT(stats_of(ep.fid()).shm.rx_messages, 0U);
    EXPECT_EQ(stats_of(ep.fid()).net.rx_messages, 0U);
    rank.barrier();
  });
}

TEST(LazyPeer, ANetDomainNeverTouchesSharedMemory) {
  SKIP_UNLESS(target().composite());
  run_alone([] {
    Endpoint left({.provider = kNetOnly});
    Endpoint right({.provider = kNetOnly});
    EXPECT_GE(network_bytes_of_talk(left, right), kMiB);
    EXPECT_EQ(shared_memory_held(), 0U);
  });
}

TEST(SharedMemoryOption, EveryPairTalksAndOnlyTwoPermissionsAvoidTheNetwork) {
  SKIP_UNLESS(target().composite());
  const Config sides[] = {
      {}, {.shared_memory = true}, {.shared_memory = false}, {.provider = kNetOnly}};
  for (const Config& speaker : sides) {
    for (const Config& listener : sides) {
      SCOPED_TRACE(testing::Message() << "sides " << &speaker - sides << ", " << &listener - sides);
      const bool shared = &speaker < sides + 2 && &listener < sides + 2;
      const uint64_t before = bytes_sent_on("lo");
      run_ranks(2, [&](Rank& rank) {
        Node node(rank, rank.id() == 0 ? speaker : listener);
        for (const bool sending : {node.first(), !node.first()}) {
          for (const size_t size : {size_t{8}, kMiB}) {
            if (sending) node.send(node.other, pattern(1, size));
            EXPECT_TRUE(sending || node.receive(size) == pattern(1, size));
          }
        }
        const netshm_stats stats = node.stats();
        EXPECT_EQ((shared ? stats.shm : stats.net).rx_bytes, kMiB + 8);
        EXPECT_EQ((shared ? stats.net : stats.shm).rx_bytes, 0U);
        rank.barrier();
      });
      if (!target().on_loopback()) continue;
      const uint64_t crossed = bytes_sent_on("lo") - before;
      EXPECT_TRUE(shared ? crossed == 0 : crossed > 2 * kMiB) << crossed;
    }
  }
}

TEST(SharedMemoryOption, AnEndpointThatForbidsItHoldsNoneEvenForItself) {
  SKIP_UNLESS(target().composite());
  run_alone([] {
    Endpoint endpoint({.shared_memory = false});
    EXPECT_GE(network_bytes_of_talk(endpoint, endpoint), kMiB);
    EXPECT_EQ(shared_memory_held(), 0U);
  });
}

TEST(SharedMemoryOption, SiblingsKeepIt) {
  SKIP_UNLESS(target().composite());
  run_alone([] {
    Endpoint forbidding({.shared_memory = false});
    Endpoint sibling(forbidding, {});
    Endpoint neighbour;
    EXPECT_GE(network_bytes_of_talk(neighbour, forbidding), kMiB);
    EXPECT_LT(network_bytes_of_talk(neighbour, sibling), 1000U);  // a late acknowledgement at most
  });
}

TEST(SharedMemoryOption, AnswersAsEachEntryCan) {
  run_alone([] {
    const Endpoint endpoint({.enable = false});
    fid* const ep = endpoint.ep.fid();
    EXPECT_EQ(get_option<bool>(ep, kPermitted), target().has_shm());
    EXPECT_EQ(set_option(ep, kPermitted, int{0}), -FI_EINVAL);
    EXPECT_EQ(set_option(ep, kPermitted, true), target().has_shm() ? 0 : -FI_EOPNOTSUPP);
    EXPECT_EQ(set_option(ep, kPermitted, false), target().has_net() ? 0 : -FI_EOPNOTSUPP);
    EXPECT_EQ(get_option<bool>(ep, kPermitted), !target().has_net());
    endpoint.enable();
    EXPECT_EQ(set_option(ep, kPermitted, !target().has_net()), -FI_EOPBADSTATE);
  });
}

TEST(SharedMemoryOption, MayBeWithdrawnBeforeEnabling) {
  SKIP_UNLESS(target().composite());
  run_alone([] {
    Endpoint endpoint({.shared_memory = false, .enable = false});
    FI_CHECK(set_option(endpoint.ep.fid(), kPermitted, true));
    endpoint.enable();
    EXPECT_EQ(network_bytes_of_talk(endpoint, endpoint), 0U);
  });
}

}  // namespace
}  // namespace fabtest
