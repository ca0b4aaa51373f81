// Closing an endpoint that still has work.
#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr std::chrono::milliseconds kCloseLimit = 3s;
constexpr uint8_t kReused = 0xee;

void close_in_time(Endpoint& endpoint) {
  const auto start = Clock::now();
  endpoint.ep.close();
  EXPECT_LT(Clock::now() - start, scaled(kCloseLimit));
}

// Tags of large messages: matched and so perhaps moving at the close, or matched only after it.
enum CloseTag : uint64_t { kMoving = 1, kMatchedLate, kNeverMatched, kForSibling };
constexpr size_t kLongTransfer = 16 * kMiB;

void close_in_mid_transfer(Node& node, std::chrono::milliseconds after) {
  Endpoint sibling(node, {});
  node.rank.publish("sibling", sibling.name());
  greet(node);
  std::array buffers{pattern(kMoving, kLongTransfer), pattern(kMatchedLate, kRendezvous),
                     Bytes(kLongTransfer), Bytes(8)};
  Bytes for_sibling(kRendezvous);
  sibling.post_receive(for_sibling, kForSibling);
  node.rank.barrier();
  node.post_send(node.other, buffers[0], kMoving);
  node.post_send(node.other, buffers[1], kMatchedLate);
  node.post_receive(buffers[2], kMoving);
  node.post_receive(buffers[3], kMatchedLate);
  progress_for(after);

  close_in_time(node);
  for (Bytes& buffer : buffers) memset(buffer.data(), kReused, buffer.size());
  node.rank.publish("closed");
  sibling.cq.wait(&for_sibling);
  EXPECT_TRUE(holds_pattern(for_sibling, kForSibling));
  node.rank.await("finished");
  for (const Bytes& buffer : buffers) EXPECT_TRUE(holds_only(buffer, kReused));
}

void talk_to_one_who_closes(Node& node) {
  const fi_addr_t sibling = node.av.insert(node.rank.await("sibling"));
  greet(node);
  const Bytes moving_out(kLongTransfer);
  const Bytes unmatched(kRendezvous);
  Bytes moving_in(kLongTransfer);
  Bytes late(kRendezvous);
  node.send(node.other, pattern(0, 8), kNeverMatched);
  node.post_send(node.other, unmatched, kNeverMatched);
  node.post_receive(moving_in, kMoving);
  node.post_send(node.other, moving_out, kMoving);
  node.rank.barrier();
  node.rank.await("closed");

  node.post_receive(late, kMatchedLate);
  EXPECT_NE(node.cq.outcome(&unmatched, kCloseLimit).err, 0);
  node.cq.outcome(&moving_out, kCloseLimit);
  // A receive gets the true bytes or an error. One whose message never came is still posted.
  for (const auto& [in, tag] : {std::pair{&moving_in, kMoving}, std::pair{&late, kMatchedLate}}) {
    fi_cancel(node.ep.fid(), in);
    const bool arrived = node.cq.outcome(in, kCloseLimit).err == 0;
    EXPECT_TRUE(!arrived || holds_pattern(*in, tag));
  }
  node.send(sibling, pattern(kForSibling, kRendezvous), kForSibling);
  EXPECT_TRUE(node.cq.stays_empty());
  node.rank.publish("finished");
}

TEST(Close, WithWorkPendingTouchesNoBufferAfterwards) {
  for (const auto after : {0ms, 1ms, 4ms}) {
    run_pair(
        {}, [&](Node& node) { close_in_mid_transfer(node, after); }, talk_to_one_who_closes);
  }
}

TEST(Close, IsBoundedWhileThePeerIsStopped) {
  Job job(2);
  job.start_all(as_node([](Node& node) {
    greet(node);
    if (!node.first()) return;
    node.rank.publish("greeted");
    node.rank.await("stopped");
    const Bytes small(8);
    const Bytes large(kRendezvous);
    // Without a level it could complete meanwhile, and the close would have to deliver it.
    post_acknowledged_send(node, node.other, small, 0);
    node.post_send(node.other, large);
    progress_for(20ms);
    close_in_time(node);
    node.rank.publish("closed");
  }));
  job.await("greeted", Meanwhile::kIdle);
  job.stop(1);
  job.publish("stopped");
  job.await("closed", Meanwhile::kIdle);
  job.resume(1);
  job.join();
}

TEST(Close, DeliversWhatWasInjectedJustBefore) {
  const auto sender = [](Node& node) {
    FI_POST(fi_tinject(node.ep, pattern(1, 100).data(), 100, node.other, 0));
    close_in_time(node);
  };
  run_pair({}, sender, [](Node& node) { EXPECT_EQ(node.receive(100), pattern(1, 100)); });
}

void receive_and_close(Node& node) {
  greet(node);
  EXPECT_TRUE(holds_pattern(node.receive(8), 1));
  close_in_time(node);
  node.rank.publish("closed");
}

TEST(NetClose, TheSenderSucceedsThoughTheLastAcknowledgementIsLost) {
  const auto sender = [](Node& node) {
    greet(node);
    progress_for(20ms);
    drop_arrivals("numgen inc mod 1000000 0");  // the next packet alone
    const Bytes out = pattern(1, 8);
    post_acknowledged_send(node, node.other, out);
    node.cq.wait(&out);
  };
  TwoHosts().run(sender, receive_and_close);
}

TEST(NetClose, TheSenderFinishesThoughAllLastWordsAreLost) {
  const auto sender = [](Node& node) {
    greet(node);
    drop_arrivals();
    const Bytes out = pattern(1, 8);
    post_acknowledged_send(node, node.other, out);
    node.rank.await("closed");
    stop_dropping();
    node.cq.outcome(&out, kCloseLimit);
    EXPECT_TRUE(node.cq.stays_empty());
  };
  TwoHosts().run(sender, receive_and_close);
}

}  // namespace
}  // namespace fabtest
