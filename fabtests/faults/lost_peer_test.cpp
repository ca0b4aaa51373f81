// Whatever waits for a peer, and for whichever reason, ends when that peer dies or falls silent.
// Each wait begins after the pair has been idle, so that no timer is left over from earlier
// traffic.
#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr uint64_t kOffered = 7;  // the tag of a long message that the peer has sent us

// The rank that waits. The peer takes no message.
struct Waiter {
  Node& node;
  Remote remote;
  Bytes small = Bytes(8);
  Bytes medium = Bytes(12 * kKiB);
  Bytes large = Bytes(kRendezvous);

  // Sends more than the peer will hold. Returns how many sends are left waiting.
  size_t exhaust_credit() const {
    constexpr size_t kHeld = 131072;
    constexpr size_t kSends = kHeld + 16384;
    std::array<fi_cq_tagged_entry, 1024> entries;
    size_t completed = 0;
    const iovec byte{const_cast<char*>(""), 1};
    const fi_msg_tagged message{&byte, nullptr, 1, node.other};
    const auto reap = [&] {
      const ssize_t count = fi_cq_read(node.cq, entries.data(), entries.size());
      if (count != -FI_EAGAIN) completed += FI_CHECK(count);
    };
    size_t posted = 0;
    wait_until("the peer to fill up", [&] {
      while (posted < kSends && fi_tsendmsg(node.ep, &message, FI_TRANSMIT_COMPLETE) == 0) {
        ++posted;
      }
      reap();
      return posted == kSends && completed >= kHeld - 1;
    });
    return kSends - completed;
  }

  void send(const Bytes& bytes, uint64_t flags = FI_TRANSMIT_COMPLETE) const {
    post_flagged_send(node, node.other, bytes, 0, flags);
  }

  void peek_at_offer(uint64_t flags, void* context) {
    const iovec buffer{large.data(), large.size()};
    const fi_msg_tagged receive{&buffer, nullptr, 1, FI_ADDR_UNSPEC, kOffered, 0, context};
    FI_POST(fi_trecvmsg(node.ep, &receive, flags | FI_COMPLETION));
  }
};

// What a peer would serve can only be kept waiting by stopping the peer first.
enum class PeerIs { kRunning, kStopped, kStoppedBeforeContact };

struct Wait {
  const char* name;
  PeerIs peer;
  size_t (*begin)(Waiter&);  // returns how many completions are due
};

constexpr Wait kWaits[] = {
    {"sends that lack credit", PeerIs::kRunning, [](Waiter& w) { return w.exhaust_credit(); }},
    {"sends past the receiver's data limit", PeerIs::kRunning,
     [](Waiter& w) -> size_t {
       for (int i = 0; i < 300; ++i) w.send(w.medium);
       return 300;
     }},
    {"a long send that is not matched", PeerIs::kRunning,
     [](Waiter& w) -> size_t { return w.send(w.large), 1; }},
    {"a short send with FI_MATCH_COMPLETE", PeerIs::kRunning,
     [](Waiter& w) -> size_t { return w.send(w.small, FI_MATCH_COMPLETE), 1; }},
    {"a send behind a fence", PeerIs::kRunning,
     [](Waiter& w) -> size_t { return w.send(w.large), w.send(w.small, FI_FENCE), 2; }},
    {"a directed receive", PeerIs::kRunning,
     [](Waiter& w) -> size_t { return w.node.post_receive(w.small, 0, w.node.other), 1; }},
    {"sends that lack room in the channel", PeerIs::kStopped,
     [](Waiter& w) -> size_t {
       for (int i = 0; i < 1000; ++i) w.send(w.medium);
       return 1000;
     }},
    {"a write", PeerIs::kStopped,
     [](Waiter& w) -> size_t { return post_write(w.node, w.node.other, w.large, w.remote), 1; }},
    {"a read", PeerIs::kStopped,
     [](Waiter& w) -> size_t { return post_read(w.node, w.node.other, w.small, w.remote), 1; }},
    {"an atomic", PeerIs::kStopped,
     [](Waiter& w) -> size_t {
       return post_increment(w.node, w.node.other, w.small, w.remote), 1;
     }},
    {"a receive from anybody that has matched", PeerIs::kStopped,
     [](Waiter& w) -> size_t { return w.node.post_receive(w.large, kOffered), 1; }},
    {"the receive of a claimed message", PeerIs::kStopped,
     [](Waiter& w) -> size_t {
       static fi_context2 claim;
       w.peek_at_offer(FI_PEEK | FI_CLAIM, &claim);
       w.node.cq.wait(&claim);
       w.peek_at_offer(FI_CLAIM, &claim);
       return 1;
     }},
    {"a send at first contact", PeerIs::kStoppedBeforeContact,
     [](Waiter& w) -> size_t { return w.send(w.small, FI_DELIVERY_COMPLETE), 1; }},
    {"a directed receive before any contact", PeerIs::kStoppedBeforeContact,
     [](Waiter& w) -> size_t { return w.node.post_receive(w.small, 0, w.node.other), 1; }},
};

enum class Loss { kKilled, kSilent };

struct Ending {
  Loss loss;
  bool asleep;
  std::chrono::milliseconds notice;
};

void expect_errors(Node& node, const Bytes& peer, size_t due, const Ending& ending) try {
  size_t errors = 0;
  for (; due > 0; --due) {
    const Completion completion =
        ending.asleep ? node.cq.sleep_for_next(ending.notice) : node.cq.next(ending.notice);
    if (completion.err == 0 || errors++ > 0) continue;
    EXPECT_TRUE(blames(completion, node.av, peer));
    EXPECT_TRUE(ending.loss == Loss::kKilled || completion.err == FI_ETIMEDOUT) << completion.text;
  }
  EXPECT_GT(errors, 0U);
  EXPECT_EQ(node.stats().pending_sends, 0U);
  EXPECT_TRUE(node.cq.stays_empty());
} catch (const Failure& failure) {
  throw Failure(failure.what() + numbered(", with still due:", due) + "\n" +
                node.describe().substr(0, 400));
}

void wait_for_the_lost(Node& node, const Wait& wait, const Ending& ending) {
  const Bytes peer = name_of_other(node);
  const Region region(node.domain, kRendezvous);
  Waiter waiter{node, node.exchange(region)};
  const bool contact = wait.peer != PeerIs::kStoppedBeforeContact;
  if (contact) greet(node);
  if (!node.first()) {
    if (contact) node.post_send(node.other, waiter.large, kOffered);
    node.rank.await("finished", Meanwhile::kDoze);
    return;
  }
  if (contact) doze_until("the offer", [&] { return node.stats().unexpected_messages == 1; });
  doze_for(500ms);
  node.rank.publish("idle");
  node.rank.await("begin", Meanwhile::kDoze);
  const size_t due = wait.begin(waiter);
  doze_for(50ms);
  node.rank.publish("waiting");
  node.rank.await("lost", Meanwhile::kIdle);
  expect_errors(node, peer, due, ending);
  node.rank.publish("finished");
}

void lose_the_peer(const Wait& wait, const Ending& ending) {
  const auto body = [&](Rank& rank) {
    Node node(rank, {.caps = kDefaultCaps | FI_FENCE,
                     .cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}});
    wait_for_the_lost(node, wait, ending);
  };
  Job job(2);
  job.start_all(body);
  job.await("idle");
  if (wait.peer != PeerIs::kRunning) job.stop(1);
  job.publish("begin");
  job.await("waiting");
  ending.loss == Loss::kKilled ? job.kill(1) : job.stop(1);
  job.publish("lost");
  job.join(0);
}

void start_every_wait(SideBySide& cases, const std::string& how, const Ending& ending) {
  const Setting limit("FI_NET_UNEXPECTED_LIMIT", "1MiB");
  const Setting two_copies("FI_SHM_DISABLE_CMA", "1");  // or a stopped sender's data could be read
  for (const Wait& wait : kWaits) {
    cases.start(wait.name + (", " + how), [&] { lose_the_peer(wait, ending); });
  }
}

TEST(LostPeer, EveryWaitNoticesADeath) {
  SideBySide cases;
  start_every_wait(cases, "polling", {Loss::kKilled, false, 2 * kDeathNotice});
  start_every_wait(cases, "asleep", {Loss::kKilled, true, 2 * kDeathNotice});
  cases.join();
}

TEST(LostPeer, EveryWaitTimesOutOnAStoppedPeer) {
  const ShortPeerTimeout timeout;
  SideBySide cases;
  start_every_wait(cases, "asleep", {Loss::kSilent, true, 2 * timeout.time + 2s});
  cases.join();
}

TEST(LostPeer, IsReachableBothWaysOnceItGoesOn) {
  const ShortPeerTimeout timeout;
  Job job(2);
  job.start_all(as_node([&](Node& node) {
    greet(node);
    if (node.first()) {
      node.rank.publish("greeted");
      node.rank.await("stopped");
      const Bytes out(kRendezvous);
      node.post_send(node.other, out, 1);
      doze_for(timeout.time);
      EXPECT_EQ(node.cq.outcome(&out, 2s).err, FI_ETIMEDOUT);
      node.rank.publish("timed out");
    }
    node.rank.await("resumed", Meanwhile::kDoze);
    send_until_it_arrives(node, node.other, 2);  // the first try may bring the news instead
    node.receive(0, 2);
    node.rank.barrier();
    exchange_every_size(node);
  }));
  job.await("greeted");
  job.stop(1);
  job.publish("stopped");
  job.await("timed out");
  job.resume(1);
  job.publish("resumed");
  job.join();
}

}  // namespace
}  // namespace fabtest
