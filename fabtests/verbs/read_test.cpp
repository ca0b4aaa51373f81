// RDMA read, and the datagrams that stand in for it. `direct_bytes` tells which it was.
#include <sys/mman.h>
#include <sys/resource.h>

#include "fabtests/faults/scenes.hpp"
#include "fabtests/verbs/nobody.hpp"

namespace fabtest {
namespace {

constexpr size_t kLong = 200 * kKiB + 3;

enum class By { kRead, kDatagrams };

void receive_by(By way, Node& node, size_t size, uint64_t tag) {
  const uint64_t before = node.stats().net.direct_bytes;
  const Bytes in = node.receive(size, tag);
  EXPECT_EQ(in.size(), size);
  EXPECT_TRUE(holds_pattern(in, tag));
  EXPECT_EQ(node.stats().net.direct_bytes - before, way == By::kRead ? size : 0) << "tag " << tag;
}

// Collective.
void pass(Node& node, int from, int to, By way, uint64_t tag, size_t size = kLong) {
  if (node.rank.id() == from) node.send(node.peers[to], pattern(tag, size), tag);
  if (node.rank.id() == to) receive_by(way, node, size, tag);
  node.rank.barrier();
}

TEST(RdmaRead, CarriesLongMessagesAndRmaBothWays) {
  run_pair({}, [](Node& node) {
    exchange_every_size(node);
    // Three long messages, a write and a read.
    EXPECT_EQ(node.stats().net.direct_bytes, (64 * kKiB + 1) + (kRendezvous + 3) + 3 * kMiB);
  });
}

TEST(RdmaRead, GathersScattersAndTruncates) {
  run_pair(
      {},
      [](Node& node) {
        Bytes out = pattern(1, kLong);
        const iovec parts[] = {{&out[0], 5}, {&out[5], 0}, {&out[5], kLong - 5}};
        FI_POST(fi_tsendv(node.ep, parts, nullptr, 3, node.other, 0, &out));
        node.cq.wait(&out);
      },
      [](Node& node) {
        Bytes in(kLong);
        const iovec parts[] = {{&in[0], 70'001}, {&in[70'001], 9'999}};
        FI_POST(fi_trecvv(node.ep, parts, nullptr, 2, node.other, 0, 0, &in));
        EXPECT_EQ(node.cq.outcome(&in).err, FI_ETRUNC);
        EXPECT_TRUE(holds_pattern(std::span(in).first(80'000), 1));
        EXPECT_TRUE(holds_only(std::span(in).subspan(80'000), 0));
        EXPECT_EQ(node.stats().net.direct_bytes, 80'000U);
      });
}

TEST(RdmaRead, SeesNewPagesAtAnOldAddress) {
  run_pair({}, [](Node& node) {
    void* place = nullptr;
    for (uint64_t round = 1; round <= 3; ++round) {
      if (!node.first()) {
        receive_by(By::kRead, node, kLong, round);
        continue;
      }
      place = mmap(place, kLong, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
      const std::span bytes(static_cast<uint8_t*>(place), kLong);
      fill_pattern(bytes, round);
      node.send(node.other, bytes, round);
    }
  });
}

TEST(RcPool, FallsBackWhileItIsBusyAndReusesTheOldestIdleLink) {
  const auto two_links_for_the_hub = [](Rank& rank) {
    if (rank.id() == 0) setenv("FI_NET_RC_POOL", "2", 1);
  };
  run_ranks(4, as_node(two_links_for_the_hub, [](Node& node) {
              pass(node, 0, 1, By::kRead, 1);
              pass(node, 0, 2, By::kRead, 2);
              // An RTS that waits for its receive holds its link.
              const std::array waiting = {pattern(10, kLong), pattern(10, kLong)};
              if (node.first()) node.post_send(node.peers[1], waiting[0], 10);
              if (node.first()) node.post_send(node.peers[2], waiting[1], 10);
              pass(node, 0, 3, By::kDatagrams, 3);
              pass(node, 3, 0, By::kDatagrams, 4);
              if (node.rank.id() == 1 || node.rank.id() == 2)
                receive_by(By::kRead, node, kLong, 10);
              if (node.first()) node.cq.drain(2);
              node.rank.barrier();
              // From here on each takes the place of another.
              pass(node, 3, 0, By::kRead, 5);
              pass(node, 0, 1, By::kRead, 6);
              pass(node, 0, 2, By::kRead, 7);
            }));
}

TEST(RcPool, MayBeEmptyOnOneSide) {
  const auto none_for_the_first = [](Rank& rank) {
    if (rank.id() == 0) setenv("FI_NET_RC_POOL", "0", 1);
  };
  run_ranks(2, as_node(none_for_the_first, [](Node& node) {
              pass(node, 0, 1, By::kDatagrams, 1, 300 * kKiB);
              pass(node, 1, 0, By::kDatagrams, 2);
            }));
}

void limit_locked_memory(size_t bytes) {
  const rlimit limit{bytes, bytes};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  become_nobody();
}

TEST(LockedMemory, ALowLimitMeansFewerBuffersAndDatagrams) {
  const auto confine_the_first = [](Rank& rank) {
    if (rank.id() == 0) limit_locked_memory(256 * kKiB);
  };
  run_ranks(2, as_node(confine_the_first, [](Node& node) {
              pass(node, 0, 1, By::kDatagrams, 1);
              pass(node, 1, 0, By::kDatagrams, 2);
              pass(node, 1, 0, By::kRead, 3, 65 * kKiB);
            }));
}

TEST(LockedMemory, TooLittleIsExplained) {
  const Setting level("FI_LOG_LEVEL", "warn");
  run_alone([] {
    limit_locked_memory(40 * kKiB);
    const std::string log = log_of("warn", [] { EXPECT_THROW(Endpoint(), Failure); });
    EXPECT_NE(log.find("RLIMIT_MEMLOCK"), std::string::npos) << log;
  });
}

}  // namespace
}  // namespace fabtest
