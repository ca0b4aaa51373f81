// Peers that die, fall silent, or only seem to.
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

// Rank 0 survives, and rank 1 is killed once it has said "kill".
void run_and_kill(const NodeBody& survivor, const NodeBody& victim,
                  const TwoHosts* hosts = nullptr) {
  Job job(2);
  job.start(0, as_node(survivor), hosts != nullptr ? &hosts->first : nullptr);
  job.start(1, as_node(victim), hosts != nullptr ? &hosts->second : nullptr);
  job.await("kill", Meanwhile::kIdle);
  job.kill(1);
  job.publish("killed");
  job.join();
}

void greet_and_await_death(Node& node) {
  name_of_other(node);
  greet(node);
  live_until_killed();
}

void pending_operations_fail(Node& node) {
  const Bytes victim = name_of_other(node);
  greet(node);
  const Bytes out(kRendezvous);
  Bytes directed(8);
  Bytes from_anybody(8);
  node.post_send(node.other, out, 1);
  node.post_receive(directed, 2, node.other);
  node.post_receive(from_anybody, 3);
  EXPECT_TRUE(node.cq.stays_empty(300ms));  // long enough for probes to have slowed down
  node.rank.publish("kill");
  node.rank.await("killed");
  EXPECT_TRUE(blames(node.cq.next(kDeathNotice), node.av, victim));
  EXPECT_TRUE(blames(node.cq.next(100ms), node.av, victim));
  EXPECT_TRUE(node.cq.stays_empty());

  node.post_send(node.other, out, 1);
  EXPECT_TRUE(blames(node.cq.outcome(&out, 2 * kDeathNotice), node.av, victim));

  node.send(node.self, pattern(3, 8), 3);
  node.cq.wait(&from_anybody);
  EXPECT_TRUE(holds_pattern(from_anybody, 3));
}

TEST(Death, FailsPendingAndLaterOperationsWithinASecond) {
  run_and_kill(pending_operations_fail, greet_and_await_death);
}

TEST(NetDeath, IsNoticedAcrossHostsWithinASecond) {
  const TwoHosts hosts;
  run_and_kill(pending_operations_fail, greet_and_await_death, &hosts);
}

TEST(Death, FailsEachInjectedWriteThatWasNotAnswered) {
  constexpr size_t kWrites = 20;
  Job job(2);
  job.start_all(as_node([&](Node& node) {
    const Bytes victim = name_of_other(node);
    const Region region(node.domain, 8);
    const Remote remote = node.exchange(region);
    greet(node);
    if (!node.first()) live_until_killed();
    node.rank.publish("stop");
    node.rank.await("stopped");
    for (size_t i = 0; i < kWrites; ++i)
      FI_POST(fi_inject_write(node, "1234567", 8, node.other, remote.addr, remote.key));
    EXPECT_EQ(node.stats().pending_sends, kWrites);
    node.rank.publish("kill");
    for (size_t i = 0; i < kWrites; ++i) EXPECT_TRUE(blames(node.cq.next(), node.av, victim));
    EXPECT_TRUE(node.cq.stays_empty());
  }));
  job.await("stop", Meanwhile::kIdle);
  job.stop(1);
  job.publish("stopped");
  job.await("kill", Meanwhile::kIdle);
  job.kill(1);
  job.join();
}

TEST(Death, FailsAReceiveThatIsPostedAfterwards) {
  const auto survivor = [](Node& node) {
    const Bytes victim = name_of_other(node);
    greet(node);
    node.rank.publish("kill");
    node.rank.await("killed");
    progress_for(20ms);
    Bytes in(8);
    node.post_receive(in, 0, node.other);
    EXPECT_TRUE(blames(node.cq.outcome(&in, 2 * kDeathNotice), node.av, victim));
  };
  run_and_kill(survivor, greet_and_await_death);
}

TEST(Death, FailsOperationsForAPeerThatWasNeverContacted) {
  const auto survivor = [](Node& node) {
    const Bytes victim = name_of_other(node);
    Bytes in(8);
    node.post_receive(in, 0, node.other);
    node.rank.publish("kill");
    node.rank.await("killed");
    EXPECT_TRUE(blames(node.cq.outcome(&in, 2 * kDeathNotice), node.av, victim));
  };
  run_and_kill(survivor, [](Node& node) {
    name_of_other(node);
    live_until_killed();
  });
}

TEST(Death, IsNotHiddenByAForkedChild) {
  run_and_kill(pending_operations_fail, [](Node& node) {
    name_of_other(node);
    greet(node);
    if (fork() == 0) {
      std::this_thread::sleep_for(scaled(2 * kDeathNotice));
      _exit(0);
    }
    live_until_killed();
  });
}

// Keeps large sends, receives, writes and reads going with one peer, until each has failed once.
class Barrage {
 public:
  Barrage(Node& node, fi_addr_t peer, Remote remote) : node_(node), peer_(peer), remote_(remote) {
    for (size_t kind = 0; kind < buffers_.size(); ++kind) post(kind);
  }

  void handle(const Completion& completion) {
    if (completion.err != 0) return errors.push_back(completion);
    ++successes;
    post(static_cast<Bytes*>(completion.op_context) - buffers_.data());
  }
  bool over() const { return errors.size() == buffers_.size(); }

  size_t successes = 0;
  std::vector<Completion> errors;

 private:
  void post(size_t kind) {
    Bytes& bytes = buffers_.at(kind);
    const uint64_t addr = remote_.addr;
    const uint64_t key = remote_.key;
    void* data = bytes.data();
    switch (kind) {
      case 0: return node_.post_send(peer_, bytes);
      case 1: return node_.post_receive(bytes, 0, peer_);
      case 2:
        FI_POST(fi_write(node_.ep, data, kRendezvous, nullptr, peer_, addr, key, &bytes));
        break;
      default: FI_POST(fi_read(node_.ep, data, kRendezvous, nullptr, peer_, addr, key, &bytes));
    }
  }

  Node& node_;
  fi_addr_t peer_;
  Remote remote_;
  std::vector<Bytes> buffers_{4, Bytes(kRendezvous)};
};

TEST(Death, InMidTransferHarmsNoOtherPeer) {
  constexpr uint64_t kChat = 9;
  constexpr size_t kChatSize = 100 * kKiB;
  const auto body = [&](Node& node) {
    Region region(node.domain, kRendezvous);
    const auto names = node.rank.gather_bytes(node.name());
    const auto remotes = node.rank.gather(region.remote());
    const int me = node.rank.id();
    if (me == 2) {  // echoes until the empty message
      for (Bytes in; !(in = node.receive(kChatSize, kChat, node.peers[0])).empty();) {
        node.send(node.peers[0], in, kChat);
      }
      return;
    }
    Barrage barrage(node, node.peers[1 - me], remotes[1 - me]);
    if (me == 1) {
      for (;;) barrage.handle(node.cq.next());  // until it is killed
    }

    const auto chat = [&](uint64_t round) {
      node.send(node.peers[2], pattern(round, kChatSize), kChat);
      EXPECT_TRUE(holds_pattern(node.receive(kChatSize, kChat, node.peers[2]), round));
    };
    uint64_t round = 0;
    wait_until("the barrage to end", [&] {
      chat(++round);
      if (const auto completion = node.cq.poll()) barrage.handle(*completion);
      if (barrage.successes >= 12 && !node.rank.published("kill")) node.rank.publish("kill");
      return barrage.over();
    });
    for (const Completion& error : barrage.errors) EXPECT_TRUE(blames(error, node.av, names[1]));
    chat(0);
    node.send(node.peers[2], {}, kChat);
    EXPECT_TRUE(node.cq.stays_empty());
  };
  Job job(3);
  job.start_all(as_node(body));
  job.await("kill", Meanwhile::kIdle);
  job.kill(1);
  job.join();
}

TEST(Silence, AShortStopIsNoError) {
  Job job(2);
  job.start_all(as_node([](Node& node) {
    greet(node);
    node.rank.publish("greeted");
    node.rank.await("stopped");
    exchange_every_size(node);
  }));
  job.await("greeted", Meanwhile::kIdle);
  job.stop(1);
  job.publish("stopped");
  std::this_thread::sleep_for(kDeathNotice + 200ms);
  job.resume(1);
  job.join();
}

TEST(Silence, ARankThatComputesOutlivesTheTimeout) {
  const Setting timeout("FI_NET_PEER_TIMEOUT", "1");
  run_pair({}, [](Node& node) {
    if (!node.first()) std::this_thread::sleep_for(2200ms);  // not even first contact was made
    const Bytes out = pattern(node.rank.id(), kRendezvous);
    node.post_send(node.other, out);
    EXPECT_TRUE(holds_pattern(node.receive(kRendezvous, 0, node.other), 1 - node.rank.id()));
    node.cq.wait(&out);
  });
}

void inject_and_leave(Node& node) {
  for (uint64_t i = 0; i < 100; ++i) {
    const Bytes out = pattern(i, i % 2 == 0 ? 8 : node.inject_size());
    FI_POST(fi_tinject(node.ep, out.data(), out.size(), node.other, 0));
  }
  node.rank.await("received", Meanwhile::kIdle);
}

void receive_what_was_injected(Node& node) {
  for (uint64_t i = 0; i < 100; ++i) {
    const Bytes in = node.receive(node.inject_size());
    EXPECT_TRUE(same_bytes(in, pattern(i, i % 2 == 0 ? 8 : node.inject_size())));
  }
  node.rank.publish("received");
}

TEST(Silence, WhatWasInjectedArrivesWhileTheSenderComputes) {
  run_pair({}, inject_and_leave, receive_what_was_injected);
}

TEST(NetSilence, WhatWasInjectedArrivesUnderLossWhileTheSenderComputes) {
  const TwoHosts hosts;
  hosts.first.lose_packets(20);
  hosts.second.lose_packets(20);
  hosts.run(inject_and_leave, receive_what_was_injected);
}

// The peer's host goes deaf, so that not even ICMP comes back, and later hears again.
void go_deaf_for_a_while(Node& node) {
  name_of_other(node);
  greet(node);
  drop_arrivals();
  node.rank.barrier();
  node.rank.await("heal");
  stop_dropping();
  node.rank.barrier();
  EXPECT_TRUE(holds_pattern(node.receive(8, 2), 2));
}

TEST(NetSilence, ASilentHostFailsAfterTheTimeoutAndIsReachableLater) {
  const Setting timeout("FI_NET_PEER_TIMEOUT", "1");
  const auto caller = [](Node& node) {
    const Bytes peer = name_of_other(node);
    greet(node);
    node.rank.barrier();
    const Bytes out(8);
    Bytes in(8);
    post_acknowledged_send(node, node.other, out, 1);
    node.post_receive(in, 1, node.other);
    EXPECT_TRUE(node.cq.stays_empty(500ms));
    for (int i = 0; i < 2; ++i) {
      const Completion error = node.cq.next(1500ms);
      EXPECT_EQ(error.err, FI_ETIMEDOUT);
      EXPECT_TRUE(blames(error, node.av, peer));
    }
    node.rank.publish("heal");
    node.rank.barrier();
    node.send(node.other, pattern(2, 8), 2);
  };
  TwoHosts().run(caller, go_deaf_for_a_while);
}

TEST(NetSilence, ATimeoutOfZeroWaitsForEver) {
  const Setting timeout("FI_NET_PEER_TIMEOUT", "0");
  const auto caller = [](Node& node) {
    name_of_other(node);
    greet(node);
    node.rank.barrier();
    const Bytes out = pattern(2, 8);
    post_acknowledged_send(node, node.other, out, 2);
    EXPECT_TRUE(node.cq.stays_empty(1500ms));
    node.rank.publish("heal");
    node.rank.barrier();
    node.cq.wait(&out);
  };
  TwoHosts().run(caller, go_deaf_for_a_while);
}

}  // namespace
}  // namespace fabtest
