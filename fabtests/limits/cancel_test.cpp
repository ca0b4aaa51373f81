// fi_cancel of a send, as an RPC's client makes it after a timeout.
#include <random>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

void cancel(Endpoint& endpoint, const Bytes& bytes) {
  FI_CHECK(fi_cancel(endpoint.ep.fid(), const_cast<Bytes*>(&bytes)));
}

void have_peer_stopped(Node& node) {
  node.rank.publish("up");
  node.rank.await("stopped");
}

// Rank 1 is stopped from rank 0's have_peer_stopped() until that says "cancelled". Joins the job.
void stop_peer_until_cancelled(Job& job) {
  job.await("up");
  job.stop(1);
  job.publish("stopped");
  job.await("cancelled");
  job.resume(1);
  job.join();
}

TEST(CancelledSend, ThatIsUnmatchedNeverArrives) {
  const auto client = [](Node& node) {
    greet(node);
    for (const size_t size : {size_t{8}, 100 * kKiB, kRendezvous}) {
      const Bytes doomed = pattern(1, size);
      post_flagged_send(node, node.other, doomed, 0, size == kRendezvous ? 0 : FI_MATCH_COMPLETE);
      progress_for(5ms);
      cancel(node, doomed);
      cancel(node, doomed);
      const Completion done = node.cq.outcome(&doomed, 3s);
      EXPECT_EQ(done.err, FI_ECANCELED) << size;
      EXPECT_EQ(done.flags, FI_SEND | FI_TAGGED);
    }
    node.rank.publish("cancelled");
    node.send(node.other, pattern(2, 8));
  };
  run_pair({}, client, [](Node& node) {
    greet(node);
    node.rank.await("cancelled", Meanwhile::kIdle);
    EXPECT_EQ(node.receive(kRendezvous), pattern(2, 8));
    EXPECT_EQ(node.stats().unexpected_messages, 0U);
  });
}

TEST(CancelledSend, ThatItsReceiverHasNoRoomForHasOneOutcome) {
  const Setting limit("FI_NET_UNEXPECTED_LIMIT", "1");
  Job job(2);
  job.start(0, as_node([](Node& node) {
              greet(node);
              have_peer_stopped(node);
              const Bytes doomed = pattern(1, 16 * kKiB);
              node.post_send(node.other, doomed);
              cancel(node, doomed);
              progress_for(20ms);
              node.rank.publish("cancelled");
              EXPECT_EQ(node.cq.outcome(&doomed, 3s).err, FI_ECANCELED);
              EXPECT_TRUE(node.cq.stays_empty());
            }));
  job.start(1, as_node([](Node& node) { greet(node); }));
  stop_peer_until_cancelled(job);
}

TEST(CancelledSend, IsNeverOneWithoutAContext) {
  Job job(2);
  constexpr size_t kCount = 64;
  job.start(0, as_node([](Node& node) {
              greet(node);
              have_peer_stopped(node);
              const Bytes out = pattern(1, 16 * kKiB);
              for (size_t i = 0; i < kCount; ++i) node.post_send(node.other, out);
              node.cq.drain(kCount);
              fi_cancel(node.ep.fid(), nullptr);
              EXPECT_TRUE(node.cq.stays_empty());
              node.rank.publish("cancelled");
            }));
  job.start(1, as_node([](Node& node) {
              greet(node);
              for (size_t i = 0; i < kCount; ++i) node.receive(16 * kKiB);
            }));
  stop_peer_until_cancelled(job);
}

TEST(CancelledSend, ThatHasNotLeftEndsThoughThePeerIsStopped) {
  Job job(2);
  job.start(0, as_node([](Node& node) {
              have_peer_stopped(node);
              const std::array messages{pattern(1, 8), pattern(2, 8), pattern(3, kRendezvous)};
              for (const Bytes& each : messages) node.post_send(node.other, each);
              for (const size_t doomed : {2, 0}) {
                cancel(node, messages[doomed]);
                EXPECT_EQ(node.cq.outcome(&messages[doomed], 3s).err, FI_ECANCELED);
              }
              node.rank.publish("cancelled");
              node.cq.wait(&messages[1]);
            }));
  job.start(1, as_node([](Node& node) { EXPECT_EQ(node.receive(8), pattern(2, 8)); }));
  stop_peer_until_cancelled(job);
}

TEST(CancelledSend, ThatRacesWithItsReceiveHasOneOutcomeOnBothSides) {
  run_alone([] {
    Endpoint client;
    Endpoint server;
    const fi_addr_t to = client.av.insert(server.name());
    const Bytes out = pattern(1, 2 * kMiB);
    Bytes in(out.size());
    send_until_it_arrives(client, to, UINT64_MAX);
    std::mt19937 random(1);
    std::array<int, 2> outcomes{};
    for (uint64_t tag = 0; tag < 100; ++tag) {
      client.post_send(to, out, tag);
      const bool receives_first = random() % 2;
      for (unsigned polls = random() % 4; polls > 0; --polls) progress();
      if (receives_first) server.post_receive(in, tag);
      cancel(client, out);
      for (unsigned polls = random() % 4; polls > 0; --polls) progress();
      if (!receives_first) server.post_receive(in, tag);
      const int error = client.cq.outcome(&out).err;
      ASSERT_TRUE(error == 0 || error == FI_ECANCELED) << fi_strerror(error);
      if (error != 0) cancel(server, in);
      ASSERT_EQ(server.cq.outcome(&in).err, error);
      ++outcomes[error != 0];
    }
    EXPECT_GT(outcomes[0], 0);
    EXPECT_GT(outcomes[1], 0);
    EXPECT_EQ(in, out);
  });
}

TEST(CancelledSend, IsFoundAmongManyInAnyOrder) {
  run_alone([] {
    Endpoint client;
    Endpoint server;
    const fi_addr_t to = client.av.insert(server.name());
    const Bytes out(kRendezvous);
    std::vector<fi_context2> contexts(20'000);
    std::vector<void*> order;
    for (fi_context2& each : contexts) {
      FI_CHECK(fi_tsend(client, out.data(), out.size(), nullptr, to, 0, &each));
      order.push_back(&each);
    }
    wait_until("all", [&] { return server.stats().unexpected_messages == contexts.size(); });
    std::shuffle(order.begin(), order.end(), std::mt19937(1));
    for (void* context : order) FI_CHECK(fi_cancel(client.ep.fid(), context));
    for (size_t i = 0; i < order.size(); ++i) ASSERT_EQ(client.cq.next(3s).err, FI_ECANCELED);
    EXPECT_EQ(server.stats().unexpected_messages, 0U);
  });
}

}  // namespace
}  // namespace fabtest
