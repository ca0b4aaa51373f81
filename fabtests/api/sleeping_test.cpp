// Two processes that sleep between messages: no wake-up is lost, and idleness is free.
#include <random>

#include "fabtests/api/sleeper.hpp"

namespace fabtest {
namespace {

// Spread over the time in which the other side goes from polling, through arming, to sleep.
void pause_at_random(std::minstd_rand& random) {
  const auto end = Clock::now() + std::chrono::nanoseconds(random() % (200'000 >> random() % 8));
  while (Clock::now() < end) sched_yield();
}

void bounce(Rank& rank, SleepStyle style, uint64_t round_trips) {
  Sleeper sleeper(rank, style);
  std::minstd_rand random(rank.id() + 1);
  Bytes in(100'000);
  const Bytes out(in.size());
  for (uint64_t turn = 0; turn < 2 * round_trips; ++turn) {
    // Now and then a rendezvous, whose steps wake both sides in turn.
    const size_t size = turn % 101 == 0 ? out.size() : 8;
    if (turn % 2 != static_cast<uint64_t>(rank.id())) {
      sleeper.endpoint.post_receive(in, turn);
      ASSERT_EQ(sleeper.next().len, size);
      continue;
    }
    pause_at_random(random);
    if (size == 8) {
      FI_POST(fi_tinject(sleeper.endpoint, out.data(), size, sleeper.other, turn));
    } else {
      sleeper.endpoint.post_send(sleeper.other, out, turn);
      sleeper.next();
    }
  }
  rank.barrier();
}

// NETSHM_TEST_ROUND_TRIPS is shared out among the styles.
void bounce_in_every_style(uint64_t fallback, const Host* host) {
  const uint64_t each = env_number("NETSHM_TEST_ROUND_TRIPS", fallback) / kSleepStyles.size();
  for (const SleepStyle style : kSleepStyles) {
    SCOPED_TRACE(testing::Message() << "style " << int(style));
    Job job(2);
    job.start_all([&](Rank& rank) { bounce(rank, style, each); }, host);
    job.join(60s + each * 10ms);
  }
}

TEST(Sleeping, LosesNoWakeUp) { bounce_in_every_style(4000, nullptr); }

TEST(Sleeping, LosesNoWakeUpUnderLoss) {
  SKIP_UNLESS(target().provider == kNetOnly && target().on_loopback());
  const Host host;
  host.lose_packets(5);
  bounce_in_every_style(2000, &host);
}

// The figure is the whole process's, with the provider's thread, while a receive waits for a peer.
TEST(Sleeping, AnIdleWaitUsesNextToNoProcessorTime) {
  const std::chrono::milliseconds idle(env_number("NETSHM_TEST_IDLE_MS", 250));
  for (const SleepStyle style : kSleepStyles) {
    run_ranks(2, [&](Rank& rank) {
      Sleeper sleeper(rank, style);
      sleeper.endpoint.send(sleeper.other, {});
      sleeper.endpoint.receive(0);
      FI_CHECK(receive_tagged(sleeper.endpoint, {.peer = sleeper.other}));
      rank.barrier();
      const auto before = processor_time();
      EXPECT_FALSE(sleeper.next(idle));
      const std::chrono::duration<double> used = processor_time() - before;
      printf("style %d, rank %d: %.3f%% of a core\n", int(style), rank.id(), 100 * used / idle);
      EXPECT_LT(used, idle * 0.005 + scaled(10ms));
      rank.barrier();
    });
  }
}

TEST(Sleeping, ASleepingTargetServesRmaAndAtomics) {
  for (const SleepStyle style : kSleepStyles) {
    run_ranks(2, [style](Rank& rank) {
      Sleeper sleeper(rank, style);
      Endpoint& endpoint = sleeper.endpoint;
      Region region(endpoint.domain, 4 * kMiB);
      const Remote remote = rank.gather(region.remote())[1];
      if (rank.id() == 1) {
        FI_CHECK(receive_tagged(endpoint, {}));
      } else {
        fill_pattern(region.bytes, 1);
        for (const auto operation : {write_remote, read_remote, add_remote}) {
          usleep(2000);
          const auto bytes = std::span(region.bytes).first(operation == add_remote ? 8 : 4 * kMiB);
          FI_CHECK(
              operation(endpoint, {.bytes = bytes,
                                   .peer = sleeper.other,
                                   .remote = remote,
                                   .flags = operation == read_remote ? 0 : FI_DELIVERY_COMPLETE}));
          sleeper.next();
        }
        EXPECT_TRUE(holds_pattern(region.bytes, 1));
        FI_CHECK(send_tagged(endpoint, {.peer = sleeper.other}));
      }
      sleeper.next();
      rank.barrier();
    });
  }
}

TEST(Sleeping, ASenderIsWokenWhenThereIsRoomAgain) {
  run_ranks(2, [](Rank& rank) {
    setenv("FI_NET_SEND_LIMIT", "1048576", 1);
    setenv("FI_NET_UNEXPECTED_LIMIT", "1048576", 1);
    Node node(rank, {.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}});
    const Bytes message = pattern(1, node.inject_size());
    const auto inject = [&] {
      return fi_tinject(node, message.data(), message.size(), node.other, 0);
    };
    node.send(node.other, {}, 1);
    node.receive(0, 1);
    if (!node.first()) {
      const auto accepted = rank.await_value<size_t>("full", Meanwhile::kIdle);
      for (size_t n = 0; n <= accepted; ++n) ASSERT_EQ(node.receive(message.size()), message);
    } else {
      size_t accepted = 0;
      while (inject() == 0) ++accepted;
      rank.publish_value("full", accepted);
      fid* cq = node.cq.fid();
      while (inject() == -FI_EAGAIN) {
        if (fi_trywait(node.domain.fabric, &cq, 1) == 0) {
          ASSERT_TRUE(readable(wait_descriptor(cq), patience_ms()));
        }
        progress();
      }
    }
    rank.barrier();
  });
}

TEST(Sleeping, ASenderHearsOfRoomThatCameDuringABlockingRead) {
  run_ranks(2, [](Rank& rank) {
    setenv("FI_NET_SEND_LIMIT", "1048576", 1);
    setenv("FI_NET_UNEXPECTED_LIMIT", "1048576", 1);
    Node node(rank, {.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}});
    const Bytes message = pattern(1, node.inject_size());
    if (!node.first()) {
      const auto accepted = rank.await_value<size_t>("full", Meanwhile::kIdle);
      for (size_t n = 0; n < accepted; ++n) node.receive(message.size());
      rank.publish("drained");
      return;
    }
    size_t accepted = 0;
    while (fi_tinject(node, message.data(), message.size(), node.other, 0) == 0) ++accepted;
    rank.publish_value("full", accepted);
    fi_cq_tagged_entry entry{};
    const auto read = [&] { return fi_cq_sread(node.cq, &entry, 1, nullptr, 20); };
    idle_until("the receiver", [&] { return read(), rank.published("drained"); });
    read();
    fid* cq = node.cq.fid();
    EXPECT_EQ(fi_trywait(node.domain.fabric, &cq, 1), -FI_EAGAIN);
  });
}

TEST(Sleeping, ASenderHearsOfRoomInACrowdedQueue) {
  run_pair({.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}}, [](Node& node) {
    Region region(node.domain, 8);
    const Remote at = node.exchange(region);
    if (!node.first()) return;
    const auto write = [&] {
      return fi_write(node, region.bytes.data(), 8, nullptr, node.other, at.addr, at.key, nullptr);
    };
    wait_until("a refusal with nothing under way", [&] {
      // In batches, or a slow peer would leave millions pending, which each reading counts.
      if (node.stats().pending_sends > 0) return false;
      int posted = 0;
      while (posted < 4096 && write() == 0) ++posted;
      return posted == 0;
    });
    fid* cq = node.cq.fid();
    EXPECT_EQ(fi_trywait(node.domain.fabric, &cq, 1), -FI_EAGAIN);  // takes all earlier news
    std::array<fi_cq_tagged_entry, 256> entries;
    while (fi_cq_read(node.cq, entries.data(), entries.size()) > 0) {
    }
    EXPECT_EQ(fi_trywait(node.domain.fabric, &cq, 1), -FI_EAGAIN);
  });
}

TEST(AutomaticProgress, ServesATargetThatNeverCalls) {
  run_pair({.progress = FI_PROGRESS_AUTO}, [](Node& node) {
    Region region(node.domain, kProtocolSizes.back());
    Bytes landing(kMiB);
    if (!node.first()) node.post_receive(landing);
    const Remote remote = node.exchange(region);
    node.rank.barrier(Meanwhile::kIdle);
    if (node.first()) {
      EXPECT_EQ(fetch_add(node, node.other, remote, 5), 0U);
      EXPECT_EQ(fetch_add(node, node.other, remote, 5), 5U);
      for (const size_t size : kProtocolSizes) {
        Bytes bytes = pattern(size, size);
        FI_CHECK(write_remote(
            node,
            {.bytes = bytes, .peer = node.other, .remote = remote, .flags = FI_DELIVERY_COMPLETE}));
        node.cq.drain(1);
        std::ranges::fill(bytes, 0);
        FI_CHECK(read_remote(node, {.bytes = bytes, .peer = node.other, .remote = remote}));
        node.cq.drain(1);
        EXPECT_TRUE(holds_pattern(bytes, size));
      }
      node.send(node.other, pattern(1, kMiB));
    }
    node.rank.barrier(Meanwhile::kIdle);
    if (!node.first()) {
      node.cq.wait(&landing);
      EXPECT_TRUE(holds_pattern(landing, 1));
    }
  });
}

TEST(AutomaticProgress, MovesAnInitiatorThatNeverCallsAgain) {
  run_pair({.progress = FI_PROGRESS_AUTO}, [](Node& node) {
    const Bytes message = pattern(1, 8 * kMiB);
    if (node.first()) node.post_send(node.other, message);
    EXPECT_TRUE(node.first() || node.receive(message.size()) == message);
    node.rank.barrier(Meanwhile::kIdle);
    if (node.first()) node.cq.wait(&message);
  });
}

}  // namespace
}  // namespace fabtest
