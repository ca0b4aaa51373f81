// FI_DELIVERY_COMPLETE waits until the target has the message, and FI_MATCH_COMPLETE until a
// receive has. MPICH sets the first on every send, and MPI programs send before they receive.
#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr std::array<size_t, 5> kEagerSizes{0, 8, 1000, 5000, 16000};  // on every path

TEST(Delivery, CompletesWhenBothRanksSendBeforeTheyReceive) {
  run_pair({}, [](Node& node) {
    for (int round = 0; round < 20; ++round) {  // the first is at first contact
      for (const size_t size : kEagerSizes) {
        const Bytes out = pattern(size, kEagerSizes.back() - size);
        post_flagged_send(node, node.other, out, size, FI_DELIVERY_COMPLETE);
        EXPECT_EQ(node.cq.outcome(&out, 3s).err, 0);
        EXPECT_TRUE(same_bytes(node.receive(out.size(), size), out));
      }
    }
  });
}

TEST(Delivery, MeansThatTheMessageOutlivesAKilledSender) {
  Job job(2);
  job.start_all(as_node([](Node& node) {
    if (node.first()) {
      for (const size_t size : kEagerSizes) {
        const Bytes out = pattern(size, size);
        post_flagged_send(node, node.other, out, size, FI_DELIVERY_COMPLETE);
        EXPECT_EQ(node.cq.outcome(&out, 3s).err, 0);
      }
      node.rank.publish("delivered");
      live_until_killed();
    }
    node.rank.await("killed", Meanwhile::kIdle);
    doze_for(20ms);
    for (const size_t size : kEagerSizes) {
      EXPECT_TRUE(same_bytes(node.receive(size, size), pattern(size, size)));
    }
  }));
  job.await("delivered");
  job.kill(0);
  job.publish("killed");
  job.join();
}

TEST(Delivery, IsNotEnoughForMatchComplete) {
  run_pair({}, [](Node& node) {
    for (const uint64_t also : {0ULL, FI_DELIVERY_COMPLETE}) {
      std::list<Bytes> messages;
      for (const size_t size : kEagerSizes) messages.push_back(pattern(size, size));
      messages.push_back(pattern(1, kRendezvous));
      if (node.first()) {
        for (const Bytes& out : messages) {
          post_flagged_send(node, node.other, out, 0, FI_MATCH_COMPLETE | also);
        }
        node.rank.barrier();
        EXPECT_TRUE(node.cq.stays_empty(30ms));
        node.rank.barrier();
        node.cq.drain(messages.size());
      } else {
        wait_until("the messages",
                   [&] { return node.stats().unexpected_messages == messages.size(); });
        node.rank.barrier();
        node.rank.barrier();
        for (const Bytes& out : messages) EXPECT_TRUE(same_bytes(node.receive(out.size()), out));
      }
    }
  });
}

}  // namespace
}  // namespace fabtest
