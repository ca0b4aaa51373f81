// What counted as sent is delivered through a close or an exit, or else its loss is an error.
#include <csignal>
#include <thread>

#include "fabtests/faults/pieces.hpp"

namespace fabtest {
namespace {

constexpr std::chrono::milliseconds kPrompt = 3s;

// Rank 1 is stopped when rank 0 runs `leave`, and is resumed after `pause`, or else once rank 0 has
// ended. It then runs `check`. Both get rank 1's region.
struct BesideStopped {
  using Body = std::function<void(Node&, Region&, Remote)>;

  void run(const Body& leave, const Body& check) const {
    Job job(2);
    job.start_all([&](Rank& rank) {
      Node node(rank);
      Region region(node.domain, kPieces * kPiece);
      const Remote remote = node.exchange(region);
      if (greeted) greet(node);
      rank.publish(numbered("ready", rank.id()));
      rank.await("stopped", Meanwhile::kDoze);
      (node.first() ? leave : check)(node, region, remote);
    });
    for (const int rank : {0, 1}) job.await(numbered("ready", rank));
    job.stop(1);
    job.publish("stopped");
    job.await("leaving", Meanwhile::kDoze);
    pause ? std::this_thread::sleep_for(*pause) : job.join(0, kPrompt);
    job.resume(1);
    job.join();
  }

  bool greeted = true;
  std::optional<std::chrono::milliseconds> pause;
};

enum class Promise { kInject, kInjectComplete, kWrite, kAtomic };

void make_promises(Node& node, Promise kind, Remote remote) {
  const std::vector<uint64_t> ones(kPiece / 8, 1);
  if (kind == Promise::kInject) inject_pieces(node, node.other);
  if (kind == Promise::kInjectComplete)
    node.rank.publish_value("completed", send_pieces_inject_complete(node));
  for (size_t i = 0; kind == Promise::kWrite && i < kPieces; ++i) {
    FI_POST(fi_inject_write(node.ep, pattern(i, kPiece).data(), kPiece, node.other,
                            remote.addr + i * kPiece, remote.key));
  }
  for (size_t i = 0; kind == Promise::kAtomic && i < kPieces; ++i) {
    FI_POST(fi_inject_atomic(node.ep, ones.data(), ones.size(), node.other, remote.addr, remote.key,
                             FI_UINT64, FI_SUM));
  }
}

void expect_promises_kept(Node& node, Promise kind, Region& region) {
  if (kind == Promise::kInject) return receive_pieces(node);
  if (kind == Promise::kInjectComplete)
    return receive_pieces(node, node.rank.await_value<size_t>("completed"));
  const Bytes last = pattern(kPieces - 1, kPiece);
  doze_until("the last access", [&] {
    return kind == Promise::kAtomic ? region.at<uint64_t>(kPiece / 8 - 1) == kPieces
                                    : std::equal(last.rbegin(), last.rend(), region.bytes.rbegin());
  });
}

TEST(Drain, OutlastsAStoppedPeer) {
  SideBySide cases;
  for (const Promise kind :
       {Promise::kInject, Promise::kInjectComplete, Promise::kWrite, Promise::kAtomic}) {
    for (const auto& [greeted, exits] : {std::pair{true, false}, {false, false}, {true, true}}) {
      if (kind == Promise::kInjectComplete && !greeted) continue;  // none would complete
      const auto leave = [kind, exits = exits](Node& node, Region&, Remote remote) {
        make_promises(node, kind, remote);
        node.rank.publish("leaving");
        if (exits) exit(0);
        node.ep.close();
      };
      const auto check = [kind](Node& node, Region& region, Remote) {
        expect_promises_kept(node, kind, region);
      };
      const BesideStopped scene{greeted, kOutage};
      cases.start(numbered("kind", int(kind)) + (greeted ? "" : ", at first contact") +
                      (exits ? ", exit" : ", close"),
                  [&] { scene.run(leave, check); });
    }
  }
  cases.join();
}

void close_scalable_endpoint(Node& node, const Bytes& peer, int expected) {
  constexpr size_t kContexts = 8;
  Domain domain({.hints = [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = kContexts; }});
  Av av(domain);
  const Cq cq(domain);
  Fid<fid_ep> scalable;
  FI_CHECK(fi_scalable_ep(domain, domain.info.get(), scalable.out(), nullptr));
  FI_CHECK(fi_scalable_ep_bind(scalable, av.fid(), 0));
  const fi_addr_t to = av.insert(peer);
  for (size_t n = 0; n < kContexts; ++n) {
    Fid<fid_ep> context;
    FI_CHECK(fi_tx_context(scalable, n, nullptr, context.out(), nullptr));
    FI_CHECK(fi_ep_bind(context, cq.fid(), FI_TRANSMIT));
    FI_CHECK(fi_enable(context));
    inject_pieces(context, to, 1);
  }
  node.rank.publish("leaving");
  EXPECT_EQ(result_of_closing(scalable), expected);
}

void close_with_shared_contexts(Node& node, int expected) {
  Fid<fid_stx> transmit;
  Fid<fid_ep> receive;
  FI_CHECK(fi_stx_context(node.domain, nullptr, transmit.out(), nullptr));
  FI_CHECK(fi_srx_context(node.domain, nullptr, receive.out(), nullptr));
  Endpoint sharer(node, {.enable = false});
  FI_CHECK(fi_ep_bind(sharer, transmit.fid(), 0));
  FI_CHECK(fi_ep_bind(sharer, receive.fid(), 0));
  sharer.enable();
  inject_pieces(sharer, node.other);
  node.rank.publish("leaving");
  EXPECT_EQ(result_of_closing(sharer.ep), expected);
}

Bytes name_in_av(Node& node, fi_addr_t address) {
  Bytes name = node.name();
  size_t size = name.size() + 64;
  name.resize(size);
  FI_CHECK(fi_av_lookup(node.av, address, name.data(), &size));
  name.resize(size);
  return name;
}

TEST(Drain, CoversScalableEndpointsAndSharedContexts) {
  const BesideStopped scene{.pause = kOutage};
  SideBySide cases;
  cases.start("scalable", [&] {
    scene.run([](Node& node, Region&,
                 Remote) { close_scalable_endpoint(node, name_in_av(node, node.other), 0); },
              [](Node& node, Region&, Remote) {
                for (int context = 0; context < 8; ++context) receive_pieces(node, 1);
              });
  });
  cases.start("shared", [&] {
    scene.run([](Node& node, Region&, Remote) { close_with_shared_contexts(node, 0); },
              [](Node& node, Region&, Remote) { receive_pieces(node); });
  });
  cases.join();
}

void lose_to_stopped_peer(const BesideStopped::Body& leave, bool greeted = true) {
  BesideStopped{greeted}.run(leave, [](Node&, Region&, Remote) {});
}

TEST(Drain, SleepsUntilThePeerTimeoutAndThenReportsTheLoss) {
  const ShortPeerTimeout timeout;
  SideBySide cases;
  for (const Promise kind : {Promise::kInject, Promise::kWrite}) {
    const auto leave = [&](Node& node, Region&, Remote remote) {
      make_promises(node, kind, remote);
      node.rank.publish("leaving");
      const auto before = processor_time();
      EXPECT_EQ(result_of_closing(node.ep), -FI_ETIMEDOUT);
      if (!kSanitized) {
        EXPECT_LT(processor_time() - before, timeout.time / 10);
      }
    };
    for (const bool greeted : {false, true})
      cases.start(numbered("kind", int(kind)), [&] { lose_to_stopped_peer(leave, greeted); });
  }
  cases.start("scalable, whose contexts all wait at once", [] {
    lose_to_stopped_peer([](Node& node, Region&, Remote) {
      close_scalable_endpoint(node, name_in_av(node, node.other), -FI_ETIMEDOUT);
    });
  });
  cases.start("shared", [] {
    lose_to_stopped_peer(
        [](Node& node, Region&, Remote) { close_with_shared_contexts(node, -FI_ETIMEDOUT); });
  });
  cases.join();
}

TEST(Drain, EndsWithoutAnErrorWhenThePeerDies) {
  Job job(2);
  job.start_all([](Rank& rank) {
    Node node(rank);
    greet(node);
    if (!node.first()) live_until_killed();
    rank.publish("greeted");
    rank.await("stopped");
    inject_pieces(node, node.other);
    rank.publish("leaving");
    node.ep.close();
  });
  job.await("greeted");
  job.stop(1);
  job.publish("stopped");
  job.await("leaving");
  job.kill(1);
  job.join(0, kPrompt);
}

TEST(Drain, SleepsOnAfterAnotherPeerHasDied) {
  const ShortPeerTimeout timeout;
  Job job(3);
  job.start_all([&](Rank& rank) {
    Node node(rank);
    if (!node.first()) live_until_killed();
    for (const int peer : {1, 2}) send_until_it_arrives(node, node.peers[peer], 0);
    rank.publish("greeted");
    rank.await("stopped");
    inject_pieces(node, node.peers[1]);
    rank.publish("leaving");
    const auto before = processor_time();
    EXPECT_EQ(result_of_closing(node.ep), -FI_ETIMEDOUT);
    EXPECT_TRUE(kSanitized || processor_time() - before < timeout.time / 10);
  });
  job.await("greeted");
  job.stop(1);
  job.publish("stopped");
  job.await("leaving");
  usleep(50'000);
  job.kill(2);
  job.join(0);
}

// The requests are short, and the responses more than travels without the initiator's help.
TEST(Drain, DeliversTheResponsesToAtomicsThatWereCounted) {
  static constexpr size_t kSize = 60 * kKiB, kFetches = 16;
  Job job(2);
  job.start_all([](Rank& rank) {
    Node node(rank, {.caps = kDefaultCaps | FI_RMA_EVENT, .enable = false});
    const Counter& served = node.bind_counter(FI_REMOTE_READ);
    node.connect();
    Region region(node.domain, kSize);
    std::ranges::copy(pattern(1, kSize), region.bytes.begin());
    const Remote remote = node.exchange(region);
    std::vector<Bytes> results(kFetches, Bytes(kSize));
    const auto fetch_all = [&] {
      for (Bytes& each : results) {
        FI_POST(fi_fetch_atomic(node.ep, nullptr, kSize, nullptr, each.data(), nullptr, node.other,
                                remote.addr, remote.key, FI_UINT8, FI_ATOMIC_READ, &each));
      }
    };
    if (!node.first()) {
      fetch_all();  // which earns the credit for several at a time
      node.cq.drain(kFetches);
      for (Bytes& each : results) std::ranges::fill(each, 0);
    }
    rank.barrier();
    rank.publish(numbered("ready", rank.id()));
    rank.await("target stopped", Meanwhile::kDoze);
    if (node.first()) {
      served.reach(kFetches + 1);
      progress_for(20ms);
      rank.publish_value("leaving", served.value() - kFetches);
      return node.ep.close();
    }
    fetch_all();
    progress_for(20ms);
    rank.publish("asked");
    rank.await("initiator resumed", Meanwhile::kDoze);
    for (Bytes& each : std::span(results).first(rank.await_value<uint64_t>("leaving"))) {
      node.cq.wait(&each);
      EXPECT_TRUE(holds_pattern(each, 1));
    }
    node.ep.close();  // before the buffers of the fetches that are still under way
  });
  for (const int rank : {0, 1}) job.await(numbered("ready", rank));
  job.stop(0);
  job.publish("target stopped");
  job.await("asked");
  job.stop(1);
  job.resume(0);
  job.await("leaving");
  std::this_thread::sleep_for(kOutage);
  job.resume(1);
  job.publish("initiator resumed");
  job.join();
}

// The receiver holds little, so that most messages wait at the sender until they are matched.
struct SmallReceiver {
  Setting limit{"FI_NET_UNEXPECTED_LIMIT", "64K"};
};

TEST(Drain, GoesOnForAsLongAsTheReceiverTakesMessages) {
  const SmallReceiver small;
  const ShortPeerTimeout timeout;
  run_pair(
      {},
      [](Node& node) {
        inject_pieces(node, node.other);
        node.ep.close();
      },
      [&](Node& node) {
        for (size_t i = 0; i < kPieces; ++i) {
          if (i % 40 == 0) std::this_thread::sleep_for(timeout.time / 3);
          ASSERT_TRUE(same_bytes(node.receive(kPiece), pattern(i, kPiece)));
        }
      });
}

TEST(Drain, EndsPromptlyWhenTheReceiverClosesToo) {
  const SmallReceiver small;
  for (const bool both_send : {true, false}) {
    for (const bool exits : {true, false}) {
      Job job(2);
      job.start_all([&](Rank& rank) {
        Node node(rank);
        if (node.first() || both_send) inject_pieces(node, node.other);
        progress_for(node.first() ? 20ms : 100ms);
        if (exits) exit(0);
      });
      job.join(kPrompt);
    }
  }
}

TEST(Drain, GivesUpAReceiverThatTalksButNeverReceivesAndSaysSo) {
  const SmallReceiver small;
  const ShortPeerTimeout timeout;
  const auto sender = [](Rank& rank) {
    int result = 0;
    const std::string log = log_of("warn", [&] {
      Node node(rank);
      inject_pieces(node, node.other);
      result = result_of_closing(node.ep);
    });
    EXPECT_EQ(result, -FI_ETIMEDOUT);
    EXPECT_NE(log.find("what counted as sent may be lost: peer "), std::string::npos) << log;
    rank.publish("closed");
  };
  const auto talker = [](Rank& rank) {
    Node node(rank);
    Bytes never(8);
    node.post_receive(never, 1, node.other);
    doze_until("the close", [&] {
      fi_tinject(node.ep, nullptr, 0, node.other, 0);
      return rank.published("closed");
    });
    EXPECT_NE(node.cq.outcome(&never, kPrompt).err, 0);
  };
  Job job(2);
  job.start(0, sender);
  job.start(1, talker);
  job.join();
}

Node* node_to_close = nullptr;

TEST(Drain, InASignalHandlerStaysPrompt) {
  SideBySide cases;
  for (const bool closes : {false, true}) {
    const auto leave = [closes](Node& node, Region&, Remote) {
      inject_pieces(node, node.other);
      if (closes) node_to_close = &node;
      struct sigaction action {};
      action.sa_flags = SA_NODEFER;  // so the signal mask does not show that a handler runs
      action.sa_handler = [](int) {
        exit(!node_to_close || result_of_closing(node_to_close->ep) == -FI_EINTR ? 0 : 1);
      };
      sigaction(SIGTERM, &action, nullptr);
      node.rank.publish("leaving");
      raise(SIGTERM);
    };
    cases.start(closes ? "close" : "exit", [&] { lose_to_stopped_peer(leave); });
  }
  cases.join();
}

// Rank 0 is stopped for longer than the timeout, so rank 1 gives it up, and lives on.
TEST(Drain, ReportsALossToAPeerThatHasGivenUsUp) {
  const SmallReceiver small;
  const ShortPeerTimeout timeout;
  Job job(2);
  job.start_all([](Rank& rank) {
    Node node(rank);
    greet(node);
    if (node.first()) {
      inject_pieces(node, node.other);
      rank.publish("leaving");
      EXPECT_EQ(result_of_closing(node.ep), -FI_ECONNABORTED);
      return rank.publish("closed");
    }
    Bytes never(8);
    rank.await("leaving");
    node.post_receive(never, 1, node.other);
    EXPECT_EQ(node.cq.outcome(&never).err, FI_ETIMEDOUT);
    rank.publish("given up");
    rank.await("closed", Meanwhile::kDoze);
  });
  job.await("leaving");
  std::this_thread::sleep_for(timeout.time / 4);
  job.stop(0);
  job.await("given up", Meanwhile::kDoze);
  job.resume(0);
  job.join();
}

}  // namespace
}  // namespace fabtest
