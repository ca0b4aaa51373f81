// A batch system suspends a whole job for longer than any timeout, and its signals do not arrive
// together. The time in which a rank did not run must count against none of its peers.
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

// Rank 0 runs `begin` when rank 1 is stopped already, and is the first to be resumed.
void suspend_during(const ShortPeerTimeout& timeout, const NodeBody& prepare,
                    const NodeBody& begin) {
  Job job(2);
  job.start_all(as_node([&](Node& node) {
    prepare(node);
    node.rank.barrier();
    node.rank.publish("prepared");
    node.rank.await("begin", Meanwhile::kDoze);
    begin(node);
  }));
  job.await("prepared");
  job.stop(1);
  job.publish("begin");
  std::this_thread::sleep_for(250ms);
  job.stop(0);
  std::this_thread::sleep_for(timeout.time + 200ms);
  job.resume(0);
  std::this_thread::sleep_for(50ms);
  job.resume(1);
  job.join();
}

void answer_late(Node& node) {
  if (node.first()) {
    EXPECT_TRUE(holds_pattern(node.receive(8, 0, node.other), 1));
  } else {
    node.send(node.other, pattern(1, 8));
  }
}

void inject_and_close(Node& node) {
  constexpr uint64_t kMessages = 200;  // more than a stopped neighbour's ring takes
  for (uint64_t i = 0; i < kMessages; ++i) {
    const Bytes message = pattern(i, node.inject_size());
    if (node.first()) {
      FI_POST(fi_tinject(node.ep, message.data(), message.size(), node.other, 0));
    } else {
      ASSERT_TRUE(same_bytes(node.receive(message.size()), message));
    }
  }
  node.ep.close();
}

TEST(Suspension, OfTheWholeJobIsNoError) {
  const ShortPeerTimeout timeout;
  SideBySide cases;
  for (const bool greeted : {false, true}) {
    const NodeBody prepare = [=](Node& node) { greeted ? greet(node) : void(); };
    const std::string state = greeted ? ", established" : ", at first contact";
    cases.start("transfers" + state,
                [&] { suspend_during(timeout, prepare, exchange_every_size); });
    cases.start("a receive" + state, [&] { suspend_during(timeout, prepare, answer_late); });
    cases.start("a close" + state, [&] { suspend_during(timeout, prepare, inject_and_close); });
  }
  cases.join();
}

}  // namespace
}  // namespace fabtest
