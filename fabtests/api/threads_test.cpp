// What each threading level lets threads do at once. ThreadSanitizer is the other half of these.
#include <atomic>
#include <latch>

#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

constexpr int kThreads = 4;
constexpr uint64_t kThreadRounds = 150;

size_t size_in_round(uint64_t round) { return round % 25 == 24 ? 200'000 : round * 13; }

// Any thread may take any completion, so a context is a flag for its taker to raise.
void await_flags(fid_cq* cq, std::array<std::atomic<bool>, 3>& flags, bool sleep) {
  idle_until("a thread's completions", [&] {
    fi_cq_tagged_entry entry;
    const ssize_t result =
        sleep ? fi_cq_sread(cq, &entry, 1, nullptr, 1) : fi_cq_read(cq, &entry, 1);
    if (result != -FI_EAGAIN && FI_CHECK(result) == 1) {
      EXPECT_FALSE(static_cast<std::atomic<bool>*>(entry.op_context)->exchange(true));
    }
    return flags[0] && flags[1] && flags[2];
  });
}

void talk_and_add(Endpoint& endpoint, fi_addr_t peer, Remote word, uint64_t tag,
                  bool sleep = false) {
  for (uint64_t round = 0; round < kThreadRounds; ++round) {
    Bytes out = pattern(tag + round, size_in_round(round));
    Bytes in(out.size());
    uint64_t one = 1;
    std::array<std::atomic<bool>, 3> done{};
    FI_CHECK(
        receive_tagged(endpoint, {.bytes = in, .peer = peer, .tag = tag, .context = &done[0]}));
    FI_CHECK(send_tagged(endpoint, {.bytes = out, .peer = peer, .tag = tag, .context = &done[1]}));
    FI_CHECK(add_remote(endpoint, {.bytes = bytes_of(one),
                                   .peer = peer,
                                   .remote = word,
                                   .context = &done[2],
                                   .flags = FI_DELIVERY_COMPLETE}));
    await_flags(endpoint.cq, done, sleep);
    ASSERT_TRUE(same_bytes(in, out));
  }
}

TEST(Threads, ShareOneEndpointWhenItIsSafe) {
  for (const fi_progress mode : {FI_PROGRESS_MANUAL, FI_PROGRESS_AUTO}) {
    const Config config{.threading = FI_THREAD_SAFE,
                        .progress = mode,
                        .cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}};
    run_pair(config, [](Node& node) {
      Region word(node.domain, 8);
      const Remote remote = node.exchange(word);
      run_threads(kThreads, [&](int thread) {
        talk_and_add(node, node.other, remote, thread, thread % 2 == 0);
      });
      node.rank.barrier();
      EXPECT_EQ(fetch_add(node, node.other, remote, 0), kThreads * kThreadRounds);
      node.rank.barrier();
    });
  }
}

TEST(Threads, EachHasAnEndpointOnOneDomain) {
  for (const fi_threading level : {FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT, FI_THREAD_FID}) {
    run_ranks(2, [level](Rank& rank) {
      const auto domain = std::make_shared<Domain>(Config{.threading = level});
      Region word(*domain, 8);
      const Remote remote = rank.gather(word.remote())[1 - rank.id()];
      run_threads(kThreads, [&](int thread) {
        const auto label = [&](int id) { return std::to_string(id * kThreads + thread); };
        Endpoint endpoint(domain, {});
        rank.publish(label(rank.id()), endpoint.name());
        talk_and_add(endpoint, endpoint.av.insert(rank.await(label(1 - rank.id()))), remote, 0);
        rank.publish("done " + label(rank.id()));
        rank.await("done " + label(1 - rank.id()));
      });
      EXPECT_EQ(word.at<uint64_t>(), kThreads * kThreadRounds);
    });
  }
}

TEST(Threads, ControlCallsRunBesideTraffic) {
  run_nodes(1, {.threading = FI_THREAD_SAFE}, [](Node& node) {
    Region word(node.domain, 8);
    std::atomic<bool> over = false;
    run_threads(2, [&](int thread) {
      if (thread == 0) {
        talk_and_add(node, node.self, word.remote(), 0);
        over = true;
        return;
      }
      idle_until("the traffic to end", [&] {
        const Region region(node.domain, 8);
        const Endpoint sibling(node, {});
        fi_addr_t address = node.av.insert(sibling.name());
        FI_CHECK(fi_av_remove(node.av, &address, 1, 0));
        return over.load();
      });
    });
    EXPECT_EQ(word.at<uint64_t>(), kThreadRounds);
  });
}

TEST(Threads, BindCountersAndOpenAliasesAtOnce) {
  run_nodes(1, {.threading = FI_THREAD_SAFE}, [](Node& node) {
    constexpr std::array<uint64_t, kThreads> kEvents{FI_SEND, FI_READ, FI_WRITE, FI_RECV};
    std::array<Counter*, kThreads> counters{};
    for (Counter*& counter : counters) counter = &node.keep<Counter>(node.domain);
    run_threads(kThreads, [&](int thread) {
      FI_CHECK(fi_ep_bind(node, counters[thread]->fid(), kEvents[thread]));
      for (int round = 0; round < 5000; ++round) {
        std::array<Fid<fid_ep>, 3> aliases;
        for (auto& alias : aliases) FI_CHECK(fi_ep_alias(node, alias.out(), FI_TRANSMIT));
      }
    });
    node.send(node.self, {});
    node.receive(0);
    EXPECT_EQ(counters[0]->value() + counters[3]->value(), 2U);
  });
}

TEST(Threads, EightMakeFirstContactAtOnce) {
  static constexpr int kCallers = 8;
  run_ranks(2, [](Rank& rank) {
    if (rank.id() == 0) {
      Endpoint server;
      rank.publish("server", server.name());
      for (int caller = 0; caller < kCallers; ++caller) {
        EXPECT_TRUE(holds_pattern(server.receive(100, caller), caller));
      }
      FI_CHECK(receive_tagged(server, {.ignore = ~0ULL}));
      EXPECT_TRUE(server.cq.stays_empty());
      const netshm_stats stats = server.stats();
      EXPECT_EQ((target().has_shm() ? stats.shm : stats.net).rx_messages, uint64_t{kCallers});
      rank.publish("served");
      return;
    }
    const auto domain = std::make_shared<Domain>(Config{.threading = FI_THREAD_SAFE});
    const Bytes server = rank.await("server");
    std::latch ready(kCallers);
    run_threads(kCallers, [&](int caller) {
      ready.arrive_and_wait();
      Endpoint endpoint(domain, {});
      endpoint.send(endpoint.av.insert(server), pattern(caller, 100), caller);
      rank.await("served");
    });
  });
}

}  // namespace
}  // namespace fabtest
