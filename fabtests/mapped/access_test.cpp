// An access to a mapped region keeps the promises of one that goes as a frame.
#include <list>
#include <thread>

#include "fabtests/mapped/shared_region.hpp"

namespace fabtest {
namespace {

void use_every_call(Node& node, Remote remote) {
  const fi_addr_t to = node.other;
  const uint64_t before = mapped_accesses(node);
  uint64_t calls = 0;
  const auto completes = [&](void* context, uint64_t flags) {
    EXPECT_EQ(node.cq.wait(context).flags, flags);
    EXPECT_EQ(mapped_accesses(node) - before, ++calls);
  };
  for (const size_t size : {1UL, 2UL, 3UL, 4UL, 8UL, 33UL, 4097UL, kMiB}) {
    Bytes out = pattern(size, size);
    Bytes in(size);
    FI_POST(fi_write(node.ep, out.data(), size, nullptr, to, remote.addr + 65, remote.key, &out));
    completes(&out, FI_RMA | FI_WRITE);
    post_read(node, to, in, remote + 65);
    completes(&in, FI_RMA | FI_READ);
    EXPECT_TRUE(same_bytes(in, out));
  }
  Bytes out = pattern(1, 300);
  Bytes in(300);
  const std::array<iovec, 2> from{{{out.data(), 100}, {&out[100], 200}}};
  const std::array<iovec, 2> into{{{in.data(), 8}, {&in[8], 292}}};
  FI_POST(fi_writev(node.ep, from.data(), nullptr, 2, to, remote.addr + 64, remote.key, &out));
  completes(&out, FI_RMA | FI_WRITE);
  FI_POST(fi_readv(node.ep, into.data(), nullptr, 2, to, remote.addr + 64, remote.key, &in));
  completes(&in, FI_RMA | FI_READ);
  EXPECT_TRUE(same_bytes(in, out));

  uint64_t five = 5;
  const uint64_t twenty = 20;
  uint64_t old = 0;
  const uint64_t addr = remote.addr;
  const uint64_t key = remote.key;
  FI_POST(fi_inject_write(node.ep, &five, sizeof five, to, addr, key));
  FI_POST(fi_inject_atomic(node.ep, &five, 1, to, addr, key, FI_UINT64, FI_SUM));
  calls += 2;
  FI_POST(fi_atomic(node.ep, &five, 1, nullptr, to, addr, key, FI_UINT64, FI_SUM, &old));
  completes(&old, FI_ATOMIC | FI_WRITE);
  FI_POST(fi_fetch_atomic(node.ep, &five, 1, nullptr, &old, nullptr, to, addr, key, FI_UINT64,
                          FI_SUM, &old));
  completes(&old, FI_ATOMIC | FI_READ);
  EXPECT_EQ(old, 15U);
  FI_POST(fi_compare_atomic(node.ep, &five, 1, nullptr, &twenty, nullptr, &old, nullptr, to, addr,
                            key, FI_UINT64, FI_CSWAP, &old));
  completes(&old, FI_ATOMIC | FI_READ);
  EXPECT_EQ(old, 20U);
  const fi_ioc operand{&five, 1};
  fi_ioc result{&old, 1};
  FI_POST(fi_fetch_atomicv(node.ep, &operand, nullptr, 1, &result, nullptr, 1, to, addr, key,
                           FI_UINT64, FI_PROD, &old));
  completes(&old, FI_ATOMIC | FI_READ);
  EXPECT_EQ(old, 5U);
  FI_POST(fi_fetch_atomic(node.ep, nullptr, 1, nullptr, &old, nullptr, to, addr, key, FI_UINT64,
                          FI_ATOMIC_READ, &old));
  completes(&old, FI_ATOMIC | FI_READ);
  EXPECT_EQ(old, 25U);
}

TEST(Mapped, EveryCallCompletesWhileTheTargetIsStopped) {
  for (const int mr_mode : {Config().mr_mode, 0}) {
    Job job(2);
    const auto initiator = [](Node& node) {
      const Remote remote = offered(node);
      await_window(node, remote);
      node.rank.publish("mapped");
      node.rank.await("stopped");
      use_every_call(node, remote);
      done_with(node);
    };
    const auto owner = [](Node& node) {
      const AllocatedMemory memory(node.domain, 2 * kMiB);
      const auto part = memory.bytes.subspan(4096 + 24);
      const Registration region(node.domain, part);
      serve(node, region.remote);
      EXPECT_EQ(memory.word((4096 + 24) / 8), 25U);
      EXPECT_TRUE(holds_pattern(part.subspan(64, 300), 1));
      EXPECT_TRUE(holds_only(memory.bytes.first(4096 + 24), 0));
    };
    job.start(kInitiator, as_node(initiator, {.mr_mode = mr_mode}));
    job.start(kTarget, as_node(owner, {.mr_mode = mr_mode}));
    job.await("mapped");
    job.stop(kTarget);
    job.publish("stopped");
    job.await("region done");
    job.resume(kTarget);
    job.join();
  }
}

TEST(Mapped, KeyBoundsAndRightsAreChecked) {
  run_pair(
      {},
      [](Node& node) {
        const Remote open = offered(node, "open");
        const Remote read_only = offered(node);
        await_window(node, open);
        await_window(node, read_only);
        EXPECT_EQ(write_word(node, {open.addr, open.key + 1}, 1), FI_EACCES);
        EXPECT_EQ(write_word(node, {open.addr - 1, open.key}, 1), FI_EACCES);
        EXPECT_EQ(write_word(node, open + 93, 1), FI_EACCES);
        EXPECT_EQ(write_word(node, read_only, 1), FI_EACCES);
        Bytes old(8);
        post_increment(node, node.other, old, read_only);
        EXPECT_EQ(node.cq.outcome(&old).err, FI_EACCES);
        EXPECT_EQ(fi_write(node.ep, nullptr, 8, nullptr, node.other, open.addr, open.key, nullptr),
                  -FI_EINVAL);
        const uint64_t before = mapped_accesses(node);
        EXPECT_EQ(write_word(node, open + 92, 0), 0);
        EXPECT_EQ(mapped_accesses(node), before + 1);
        done_with(node);
      },
      [](Node& node) {
        const FileMemory memory(4096);
        const Registration open(node.domain, memory.bytes.subspan(64, 100));
        const Registration read_only(node.domain, memory.bytes.subspan(512, 64), FI_REMOTE_READ, 8);
        node.rank.publish_value("open", open.remote);
        serve(node, read_only.remote);
        EXPECT_TRUE(holds_only(memory.bytes, 0));
      });
}

// With a neighbour that maps the region, one that comes over the NIC, and the owner itself.
TEST(MixedMapped, AtomicsAreAtomicAgainstThoseOverTheNic) {
  static constexpr uint64_t kOverNic = 300;
  constexpr int kFar = 2;
  const auto add = [](Node& node, Remote remote) {
    const uint64_t one = 1;
    const std::array<long double, 1> wide{1};
    const fi_addr_t to = node.peers[kTarget];
    FI_POST(fi_atomic(node.ep, &one, 1, nullptr, to, remote.addr, remote.key, FI_UINT64, FI_SUM,
                      nullptr));
    node.cq.drain(1);
    FI_POST(fi_atomic(node.ep, wide.data(), 1, nullptr, to, remote.addr + 16, remote.key,
                      FI_LONG_DOUBLE, FI_SUM, nullptr));
    node.cq.drain(1);
  };
  run_ranks(3, [&](Rank& rank) {
    Node node(rank, {.shared_memory = rank.id() != kFar});
    if (rank.id() == kTarget) {
      const FileMemory memory(4096);
      const Registration region(node.domain, memory.bytes);
      rank.publish_value("region", region.remote);
      uint64_t own = 0;
      wait_until("the others", [&] {
        for (int i = 0; i < 100; ++i, ++own)
          __atomic_fetch_add(&memory.word(), 1, __ATOMIC_SEQ_CST);
        return rank.published("near");
      });
      const auto near = rank.await_value<uint64_t>("near");
      EXPECT_EQ(memory.word(), own + near + kOverNic);
      EXPECT_EQ(reinterpret_cast<long double&>(memory.word(2)), near + kOverNic);
    } else if (rank.id() == kFar) {
      rank.await("mapped");
      for (uint64_t i = 0; i < kOverNic; ++i) add(node, offered(node));
      expect_only_net(node);
      rank.publish("far");
    } else {
      const Remote remote = offered(node);
      await_window(node, remote);
      rank.publish("mapped");
      uint64_t near = 0;
      do add(node, remote);
      while (++near < kOverNic || !rank.published("far"));
      EXPECT_EQ(mapped_accesses(node), 1 + near) << "a wide atomic needs the target's lock";
      rank.publish_value("near", near);
    }
    rank.barrier();
  });
}

TEST(Mapped, AnAccessFollowsWhatItMust) {
  for (const bool ordered : {false, true}) {
    const auto hints = [ordered](fi_info& info) {
      if (ordered) info.tx_attr->msg_order |= FI_ORDER_WAS;
    };
    run_pair(
        {.hints = hints},
        [ordered](Node& node) {
          const Remote remote = offered(node);
          await_window(node, remote);
          node.rank.publish("mapped");
          node.rank.await("away");
          // Remote CQ data needs the target, and the next write must not overtake it.
          const Bytes first(8, 1);
          post_write(node, node.other, first, remote, FI_REMOTE_CQ_DATA);
          EXPECT_EQ(write_word(node, remote, 2), 0);
          node.cq.wait(&first);
          EXPECT_EQ(read_word(node, remote), 2U);

          const uint64_t flags = ordered ? 0 : FI_FENCE;
          node.send(node.other, pattern(3, 8));
          EXPECT_EQ(write_word(node, remote + 8, 1, flags), 0);
          const uint64_t before = mapped_accesses(node);
          EXPECT_EQ(write_word(node, remote + 16, 1, flags), 0);
          EXPECT_EQ(mapped_accesses(node), before + 1) << "nothing is left to follow";
          done_with(node);
        },
        [](Node& node) {
          const FileMemory memory(4096);
          const Registration region(node.domain, memory.bytes);
          Bytes message(8);
          node.post_receive(message);
          node.rank.publish_value("region", region.remote);
          node.rank.await("mapped");
          node.rank.publish("away");
          idle_until("the write",
                     [&] { return __atomic_load_n(&memory.word(1), __ATOMIC_ACQUIRE); });
          EXPECT_TRUE(holds_pattern(message, 3));
          node.cq.wait(&message);
          EXPECT_TRUE(node.cq.next().flags & FI_REMOTE_CQ_DATA);
          node.rank.await("region done");
        });
  }
}

TEST(Mapped, AFencedSendHoldsBackTheAccessesAfterIt) {
  run_pair(
      {},
      [](Node& node) {
        const Remote remote = offered(node);
        await_window(node, remote);
        node.rank.publish("mapped");
        node.rank.await("away");
        Bytes bytes(8, 1);
        iovec part{bytes.data(), bytes.size()};
        const fi_msg message{&part, nullptr, 1, node.other, &bytes, 0};
        node.send(node.other, bytes);
        FI_POST(fi_sendmsg(node.ep, &message, FI_FENCE | FI_COMPLETION));
        node.cq.wait(&bytes);
        EXPECT_EQ(read_word(node, remote), 0x0101010101010101U);
        EXPECT_EQ(await_window(node, remote), 1U) << "nothing is left to follow";
        done_with(node);
      },
      [](Node& node) {
        const FileMemory memory(4096);
        const Registration region(node.domain, memory.bytes);
        for (const size_t word : {0, 1})
          FI_POST(fi_recv(node.ep, &memory.word(word), 8, nullptr, FI_ADDR_UNSPEC, nullptr));
        node.rank.publish_value("region", region.remote);
        node.rank.await("mapped");
        node.rank.publish("away");
        node.rank.await("region done", Meanwhile::kIdle);
      });
}

// The target has not polled since a peer's write, and then does `act`.
void after_an_uncollected_write(const std::function<void(Node&, const Counter&)>& act) {
  run_pair(
      {.caps = kDefaultCaps | FI_RMA_EVENT},
      [](Node& node) {
        const Remote remote = offered(node);
        await_window(node, remote);
        node.rank.publish("mapped");
        node.rank.await("away");
        std::this_thread::sleep_for(300ms);  // until no timer is left to collect it
        EXPECT_EQ(write_word(node, remote, 1), 0);
        done_with(node);
      },
      [&](Node& node) {
        const FileMemory memory(4096);
        const Counter& writes = node.bind_counter(FI_REMOTE_WRITE);
        const Registration region(node.domain, memory.bytes);
        node.rank.publish_value("region", region.remote);
        node.rank.await("mapped");
        node.rank.publish("away");
        node.rank.await("region done", Meanwhile::kIdle);
        act(node, writes);
      });
}

TEST(Mapped, CountersCountWhatCameBeforeTheEndpointsClose) {
  after_an_uncollected_write([](Node& node, const Counter& writes) {
    node.ep.close();
    EXPECT_EQ(writes.value(), 1U);
  });
}

TEST(Mapped, CountersCountNothingFromBeforeTheyWereSet) {
  after_an_uncollected_write([](Node& /*node*/, const Counter& writes) {
    FI_CHECK(fi_cntr_set(writes, 10));
    EXPECT_EQ(writes.value(), 10U);
  });
}

TEST(Mapped, ManyRegionsThatAreUsedInTurnAllGetWindows) {
  static constexpr uint64_t kRegions = 24;
  run_pair(
      {},
      [](Node& node) {
        std::vector<Remote> remotes;
        for (uint64_t i = 0; i < kRegions; ++i) remotes.push_back(offered(node, std::to_string(i)));
        const auto all_are_loads = [&] {
          const uint64_t before = mapped_accesses(node);
          std::array<uint64_t, kRegions> words{};
          for (uint64_t i = 0; i < kRegions; ++i) {
            FI_POST(fi_read(node.ep, &words[i], 8, nullptr, node.other, remotes[i].addr,
                            remotes[i].key, nullptr));
          }
          node.cq.drain(kRegions);
          return mapped_accesses(node) == before + kRegions;
        };
        for (int round = 0; !all_are_loads(); ++round) ASSERT_LT(round, 100'000);
        done_with(node);
      },
      [](Node& node) {
        const FileMemory memory(4096);
        std::list<Registration> regions;
        for (uint64_t i = 0; i < kRegions; ++i) {
          regions.emplace_back(node.domain, memory.bytes, Region::kAllAccess, i);
          node.rank.publish_value(std::to_string(i), regions.back().remote);
        }
        node.rank.await("region done");
      });
}

TEST(Mapped, CountersCountAndWakeTheirSleeper) {
  static constexpr uint64_t kWrites = 1000;
  run_pair(
      {.caps = kDefaultCaps | FI_RMA_EVENT},
      [](Node& node) {
        const Remote remote = offered(node);
        await_window(node, remote);
        node.rank.publish("mapped");
        node.rank.await("bound");  // which has closed that window
        node.rank.publish_value("reads", await_window(node, remote));
        const uint64_t before = mapped_accesses(node);
        Bytes old(8);
        post_increment(node, node.other, old, remote);
        node.cq.wait(&old);
        for (uint64_t i = 1; i < kWrites; ++i) EXPECT_EQ(write_word(node, remote, i), 0);
        node.rank.publish("written");
        node.rank.await("asleep");
        std::this_thread::sleep_for(300ms);  // until no timer is left to wake it
        EXPECT_EQ(write_word(node, remote, 1), 0);
        node.rank.await("awake");
        EXPECT_EQ(write_word(node, remote, 1), 0);
        EXPECT_EQ(mapped_accesses(node) - before, kWrites + 2);
        done_with(node);
      },
      [](Node& node) {
        const FileMemory memory(4096);
        const Counter& writes = node.keep<Counter>(node.domain);
        Registration region(node.domain, memory.bytes);
        node.rank.publish_value("region", region.remote);
        node.rank.await("mapped");
        FI_CHECK(fi_mr_bind(region.mr, writes.fid(), FI_REMOTE_WRITE));
        const Counter& reads = node.bind_counter(FI_REMOTE_READ);
        node.rank.publish("bound");
        const auto read = node.rank.await_value<uint64_t>("reads");
        node.rank.await("written", Meanwhile::kIdle);
        EXPECT_EQ(writes.value(), kWrites);
        EXPECT_EQ(reads.value(), read + 1) << "an endpoint counts a fetch as a read";
        node.rank.publish("asleep");
        const auto start = Clock::now();
        EXPECT_EQ(fi_cntr_wait(writes, kWrites + 1, patience_ms()), 0);
        EXPECT_LT(Clock::now() - start, scaled(kPatience) / 2);
        node.rank.publish("awake");
        node.rank.await("region done", Meanwhile::kIdle);
        region.mr.close();
        EXPECT_EQ(writes.value(), kWrites + 2);
      });
}

}  // namespace
}  // namespace fabtest
