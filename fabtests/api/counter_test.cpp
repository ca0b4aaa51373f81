// What counters count.
#include "fabtests/api/sleeper.hpp"

namespace fabtest {
namespace {

TEST(Counters, AreSetAndAddedTo) {
  run_alone([] {
    Domain domain;
    const Counter counter(domain);
    FI_CHECK(fi_cntr_set(counter, 10));
    FI_CHECK(fi_cntr_add(counter, 5));
    FI_CHECK(fi_cntr_seterr(counter, 3));
    FI_CHECK(fi_cntr_adderr(counter, 1));
    EXPECT_EQ(counter.value(), 15U);
    EXPECT_EQ(counter.errors(), 4U);
    EXPECT_EQ(fi_cntr_wait(counter, 15, 0), 0);
    EXPECT_EQ(fi_cntr_wait(counter, 16, 0), -FI_ETIMEDOUT);
  });
}

TEST(Counters, CountEachOfTheSixEventsWithoutTheQueue) {
  const Config config{.caps = kDefaultCaps | FI_RMA_EVENT,
                      .cq_bind_flags = FI_SELECTIVE_COMPLETION,
                      .enable = false};
  run_pair(config, [](Node& node) {
    // Per round: a send; a write and an atomic; a read and two fetching atomics.
    const std::pair<uint64_t, uint64_t> events[] = {{FI_SEND, 1},  {FI_RECV, 1},
                                                    {FI_WRITE, 2}, {FI_REMOTE_WRITE, 2},
                                                    {FI_READ, 3},  {FI_REMOTE_READ, 3}};
    std::vector<Counter*> counters;
    for (const auto& event : events) counters.push_back(&node.bind_counter(event.first));
    node.connect();
    Region region(node.domain, kProtocolSizes.back());
    const Remote at = node.exchange(region);
    uint64_t rounds = 0;
    for (const size_t size : kProtocolSizes) {
      Bytes out(size), in(size), fetched(size);
      std::array<uint64_t, 3> words{};
      node.post_receive(in);
      node.post_send(node.other, out);
      FI_CHECK(write_remote(node, {.bytes = out, .peer = node.other, .remote = at}));
      FI_POST(fi_inject_atomic(node, &words[0], 1, node.other, at.addr, at.key, FI_UINT64, FI_SUM));
      FI_CHECK(read_remote(node, {.bytes = fetched, .peer = node.other, .remote = at}));
      FI_POST(fi_fetch_atomic(node, &words[0], 1, nullptr, &words[1], nullptr, node.other, at.addr,
                              at.key, FI_UINT64, FI_SUM, nullptr));
      FI_POST(fi_compare_atomic(node, &words[0], 1, nullptr, &words[0], nullptr, &words[2], nullptr,
                                node.other, at.addr, at.key, FI_UINT64, FI_CSWAP, nullptr));
      ++rounds;
      for (size_t i = 0; i < counters.size(); ++i) {
        ASSERT_EQ(fi_cntr_wait(*counters[i], rounds * events[i].second, patience_ms()), 0) << i;
        EXPECT_EQ(counters[i]->value(), rounds * events[i].second) << i;
      }
      node.rank.barrier();
    }
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

TEST(Counters, CountInjectsAndErrors) {
  run_nodes(1, {.enable = false}, [](Node& node) {
    const Counter& sends = node.bind_counter(FI_SEND);
    const Counter& failures = node.bind_counter(FI_RECV | FI_READ);
    node.connect();
    Bytes bytes(4);
    node.post_receive(bytes);
    FI_POST(fi_tinject(node, "too long", 9, node.self, 0));
    FI_CHECK(read_remote(node, {.bytes = bytes, .peer = node.self, .remote = {0, 12345}}));
    wait_until("two errors", [&] { return failures.errors() == 2; });
    sends.reach(1);
    EXPECT_EQ(failures.value(), 0U);
    EXPECT_EQ(sends.errors(), 0U);
  });
}

TEST(Counters, ARegionCountsWritesToItAlone) {
  run_nodes(1, {.caps = kDefaultCaps | FI_RMA_EVENT}, [](Node& node) {
    const Counter counter(node.domain);
    Region counted(node.domain, kMiB, Region::kAllAccess, FI_RMA_EVENT);
    Region other(node.domain, kMiB);
    FI_CHECK(fi_mr_bind(counted.mr, counter.fid(), FI_REMOTE_WRITE));
    FI_CHECK(fi_mr_enable(counted.mr));
    EXPECT_EQ(fi_close(counter.fid()), -FI_EBUSY);
    for (const size_t size : {size_t{8}, kMiB}) {
      Bytes bytes(size);
      for (const Region* region : {&counted, &other}) {
        FI_CHECK(write_remote(node, {.bytes = bytes,
                                     .peer = node.self,
                                     .remote = region->remote(),
                                     .flags = FI_DELIVERY_COMPLETE}));
        node.cq.drain(1);
        FI_CHECK(
            read_remote(node, {.bytes = bytes, .peer = node.self, .remote = region->remote()}));
        node.cq.drain(1);
      }
    }
    fetch_add(node, node.self, counted.remote(), 1);
    EXPECT_EQ(counter.value(), 3U);
  });
}

TEST(Counters, AreNewsWhenTheyReturnToAnEarlierValue) {
  run_alone([] {
    Domain domain;
    const Fid<fid_wait> set = open_wait_set(domain);
    const Counter counter(domain, {.wait_obj = FI_WAIT_SET, .wait_set = set});
    for (int round = 0; round < 2; ++round) {
      FI_CHECK(fi_cntr_add(counter, 1));
      EXPECT_EQ(fi_wait(set, 0), 0) << round;
      EXPECT_EQ(fi_wait(set, 0), -FI_ETIMEDOUT);
      FI_CHECK(fi_cntr_set(counter, 0));
    }
  });
}

}  // namespace
}  // namespace fabtest
