// A send that names no level completes without its receiver, and then either arrives or is an
// error.
#include <csignal>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr size_t kSize = 20 * kKiB;
constexpr size_t kSends = 400;  // more than any credit, channel or burst holds

// The one buffer is written anew as soon as its send has completed.
void send_all(Node& node) {
  Bytes buffer(kSize);
  for (size_t i = 0; i < kSends; ++i) {
    std::ranges::copy(pattern(i, kSize), buffer.begin());
    node.send(node.other, buffer);
  }
}

void receive_all(Node& node) {
  for (size_t i = 0; i < kSends; ++i)
    ASSERT_TRUE(same_bytes(node.receive(kSize), pattern(i, kSize))) << "message " << i;
}

// Rank 1 is stopped while rank 0 runs `send`, which publishes "sent". Rank 1 then gets the signal.
void beside_stopped(int signal, const NodeBody& send, const NodeBody& receive) {
  Job job(2);
  job.start_all([&](Rank& rank) {
    Node node(rank, {.enable = false});
    Counter& sends = node.bind_counter(FI_SEND);
    node.connect();
    greet(node);
    rank.publish(numbered("ready", rank.id()));
    rank.await("stopped", Meanwhile::kDoze);
    if (!node.first()) return receive(node);
    send(node);
    EXPECT_EQ(sends.errors() > 0, signal == SIGKILL);
  });
  for (const int rank : {0, 1}) job.await(numbered("ready", rank));
  job.stop(1);
  job.publish("stopped");
  job.await("sent", Meanwhile::kDoze);
  signal == SIGKILL ? job.kill(1) : job.resume(1);
  signal == SIGKILL ? job.join(0) : job.join();
}

TEST(EarlySend, CompletesBesideAStoppedPeerAndIsDeliveredThroughACloseOrAnExit) {
  for (const bool exits : {false, true}) {
    const auto send = [exits](Node& node) {
      send_all(node);
      EXPECT_EQ(node.stats().pending_sends, 0U);
      node.rank.publish("sent");
      if (exits) exit(testing::Test::HasFailure());
      node.ep.close();
    };
    beside_stopped(SIGCONT, send, receive_all);
  }
}

TEST(EarlySend, WaitsOnceTheSendLimitIsReached) {
  constexpr size_t kLimit = kMiB;
  const Setting limit("FI_NET_SEND_LIMIT", "1MiB");
  const auto send = [](Node& node) {
    std::deque<Bytes> messages;
    for (size_t i = 0; i < kSends; ++i)
      node.post_send(node.other, messages.emplace_back(pattern(i, kSize)));
    size_t completed = 0;
    progress_for(200ms);
    while (node.cq.poll()) ++completed;
    EXPECT_GE(completed * kSize, kLimit / 4);
    EXPECT_LE(completed * kSize, kLimit + 512 * kKiB) << "beside what the peer has room for";
    node.rank.publish("sent");
    node.cq.drain(kSends - completed);
  };
  beside_stopped(SIGCONT, send, receive_all);
}

TEST(EarlySend, ThatIsLostIsAnErrorEntryWithoutAContext) {
  const auto send = [](Node& node) {
    send_all(node);
    node.rank.publish("sent");
    const Completion error = node.cq.next(2 * kDeathNotice);
    EXPECT_EQ(error.err, FI_ECONNRESET) << error.text;
    EXPECT_EQ(error.op_context, nullptr);
    EXPECT_EQ(error.flags, FI_SEND | FI_TAGGED);
  };
  beside_stopped(SIGKILL, send, [](Node&) { live_until_killed(); });
}

}  // namespace
}  // namespace fabtest
