// One side of a first contact on shared memory is stopped, after each of its messages in turn,
// until the other has given up. Memory that was promised to the caller must not go to a newcomer
// while the caller may still write to it.
#include <sys/socket.h>
#include <sys/syscall.h>

#include <atomic>
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace {
std::atomic<fabtest::Rank*> stops_in_handshake;
std::atomic<int> messages_until_stop;
}  // namespace

// Takes the place of the C library's for the provider.
extern "C" [[gnu::visibility("default")]] ssize_t sendmsg(int fd, const msghdr* message,
                                                          int flags) {
  const ssize_t result = syscall(SYS_sendmsg, fd, message, flags);
  if (fabtest::Rank* rank = stops_in_handshake; rank != nullptr && --messages_until_stop == 0) {
    rank->publish("in mid-handshake");
    while (!rank->published("go on")) usleep(1000);
  }
  return result;
}

namespace fabtest {
namespace {

enum Party { kListener, kCaller, kNewcomer };
constexpr uint64_t kNewcomersMessages = 300;

void keep_calling(Node& node) {
  while (!node.rank.published("all came")) {
    const Bytes out = pattern(kCaller, 100);
    node.post_send(node.peers[kListener], out, kCaller);
    doze_until("the send", [&] { return node.cq.poll().has_value(); });
    doze_for(1ms);
  }
}

void come_later(Node& node) {
  node.rank.await("given up", Meanwhile::kIdle);
  for (uint64_t i = 0; i < kNewcomersMessages; ++i) {
    node.send(node.peers[kListener], pattern(i, 100), kNewcomer);
    if (i == kNewcomersMessages / 2) node.rank.publish("half came");
    if (i % 10 == 0) doze_for(1ms);
  }
}

void listen_to_both(Node& node) {
  node.rank.await("given up", Meanwhile::kDoze);
  for (uint64_t i = 0; i < kNewcomersMessages; ++i) {
    ASSERT_TRUE(holds_pattern(node.receive(100, kNewcomer, node.peers[kNewcomer]), i));
  }
  Bytes in(100);
  for (uint64_t left = node.stats().unexpected_messages + 1; left > 0; --left) {
    FI_POST(fi_trecv(node.ep, in.data(), in.size(), nullptr, FI_ADDR_UNSPEC, 0, ~0ULL, &in));
    const Completion arrival = node.cq.wait(&in);
    ASSERT_EQ(arrival.source, node.peers[kCaller]);
    ASSERT_TRUE(holds_pattern(in, kCaller));
  }
  node.rank.publish("all came");
}

void stop_in_handshake(const ShortPeerTimeout& timeout, Party stopped, int after) {
  Job job(3);
  job.start_all(as_node([&](Node& node) {
    messages_until_stop = after;
    if (node.rank.id() == stopped) stops_in_handshake = &node.rank;
    node.rank.barrier();
    std::array{listen_to_both, keep_calling, come_later}[node.rank.id()](node);
  }));
  job.await("in mid-handshake");
  job.stop(stopped);
  job.publish("go on");
  std::this_thread::sleep_for(timeout.time + 400ms);
  job.publish("given up");
  if (stopped == kCaller) job.await("half came");
  job.resume(stopped);
  job.join();
}

TEST(ShmHalfOpen, ALinkThatWasGivenUpHarmsNoLaterOne) {
  const ShortPeerTimeout timeout;
  SideBySide cases;
  cases.start("the caller has asked", [&] { stop_in_handshake(timeout, kCaller, 1); });
  cases.start("the listener has answered", [&] { stop_in_handshake(timeout, kListener, 1); });
  cases.start("the caller has confirmed", [&] { stop_in_handshake(timeout, kCaller, 2); });
  cases.join();
}

}  // namespace
}  // namespace fabtest
