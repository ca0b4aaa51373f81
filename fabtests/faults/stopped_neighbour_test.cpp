// A neighbour is stopped just as it writes into our memory. Only a call that must give that memory
// back may wait for it: polls, other peers, other endpoints and `netshm dump` go on.
#include <sys/syscall.h>
#include <sys/uio.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace {
std::atomic<fabtest::Rank*> stops_in_mid_write;
}

// Takes the place of the C library's for the provider, which has claimed its piece by now.
extern "C" [[gnu::visibility("default")]] ssize_t process_vm_writev(pid_t pid, const iovec* local,
                                                                    unsigned long local_count,
                                                                    const iovec* remote,
                                                                    unsigned long remote_count,
                                                                    unsigned long flags) noexcept {
  if (local[0].iov_len >= 4096) {
    if (fabtest::Rank* rank = stops_in_mid_write.exchange(nullptr)) {
      rank->publish("in mid-write");
      while (!rank->published("go on")) usleep(1000);
    }
  }
  return syscall(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags);
}

namespace fabtest {
namespace {

enum Role { kOwner, kWriter, kBystander };
constexpr size_t kWritten = 16 * kMiB;
constexpr uint8_t kTakenBack = 0xee;
constexpr uint64_t kEchoTag = 1;

// What the owner does about the buffer.
enum class Reclaim { kCloseRegion, kCloseEndpoint, kRemoveAddress, kTimeOut, kExit };

void write_until_stopped(Node& node, Remote remote) {
  const Bytes out(kWritten);
  stops_in_mid_write = &node.rank;
  while (!node.rank.published("in mid-write")) {  // the owner may fetch all the pieces itself
    post_write(node, node.peers[kOwner], out, remote);
    node.cq.outcome(&out);
  }
  node.rank.publish("written");
}

// Returns the messages of whoever the owner names, and probes it meanwhile.
void echo_for_the_owner(Node& node) {
  for (int round = 0; !node.rank.published("served"); ++round) {
    const std::string turn = numbered("echo to", round);
    doze_until("a turn",
               [&] { return node.rank.published(turn) || node.rank.published("served"); });
    if (!node.rank.published(turn)) return;
    const fi_addr_t to = node.av.insert(node.rank.await(turn));
    node.send(to, node.receive(kMiB, kEchoTag, to), kEchoTag);
  }
}

void expect_service(Node& node, Endpoint& sibling, bool own_endpoint_is_open) {
  Endpoint newcomer;
  const Region another(node.domain, 8);
  const Bytes bystander = node.rank.await("bystander");
  int round = 0;
  for (Endpoint* each : {&sibling, &newcomer, static_cast<Endpoint*>(&node)}) {
    if (each == &node && !own_endpoint_is_open) continue;
    node.rank.publish(numbered("echo to", round++), each->name());
    each->send(each->av.insert(bystander), pattern(2, kMiB), kEchoTag);
    EXPECT_TRUE(holds_pattern(each->receive(kMiB, kEchoTag), 2));
    EXPECT_FALSE(each->describe().empty());
  }
  EXPECT_FALSE(dump_of_this_process().empty());
}

void reclaim_and_serve(Node& node, Region& region, Reclaim how, const Config& config) {
  Endpoint sibling(node, config);
  node.rank.await("stopped");
  if (how == Reclaim::kExit) exit(0);
  if (how == Reclaim::kTimeOut) doze_for(scaled(1500ms));
  std::jthread reclaimer([&] {
    if (how == Reclaim::kRemoveAddress) fi_av_remove(node.av, &node.peers[kWriter], 1, 0);
    if (how == Reclaim::kCloseEndpoint) node.ep.close();
    region.mr.close();
    memset(region.bytes.data(), kTakenBack, kWritten);
  });
  doze_for(50ms);
  expect_service(node, sibling, how != Reclaim::kCloseEndpoint);
  node.rank.publish("served");
  reclaimer.join();
  node.rank.await("written", Meanwhile::kDoze);
  EXPECT_TRUE(holds_only(region.bytes, kTakenBack));
}

void stop_a_writer(Reclaim how, bool killed) {
  std::optional<ShortPeerTimeout> timeout;
  if (how == Reclaim::kTimeOut) timeout.emplace();
  const Config config{.threading = FI_THREAD_SAFE};
  Job job(3);
  job.start_all([&](Rank& rank) {
    Node node(rank, config);
    Region region(node.domain, rank.id() == kOwner ? kWritten : 8);
    if (rank.id() == kBystander) rank.publish("bystander", node.name());
    const Remote remote = rank.gather(region.remote())[kOwner];
    if (rank.id() == kOwner) reclaim_and_serve(node, region, how, config);
    if (rank.id() == kWriter) write_until_stopped(node, remote);
    if (rank.id() == kBystander) echo_for_the_owner(node);
  });
  job.await("in mid-write");
  job.stop(kWriter);
  job.publish("stopped");
  if (how == Reclaim::kExit) return job.join(kOwner, 3s);
  job.join(kBystander, 10s);
  if (killed) {
    job.kill(kWriter);
    job.publish("written");
  } else {
    job.publish("go on");
    job.resume(kWriter);
  }
  job.join();
}

TEST(ShmStoppedNeighbour, HoldsUpOnlyTheCallThatNeedsItsBuffer) {
  SideBySide cases;
  cases.start("closing the region", [] { stop_a_writer(Reclaim::kCloseRegion, false); });
  cases.start("closing the region, and a kill", [] { stop_a_writer(Reclaim::kCloseRegion, true); });
  cases.start("closing the endpoint", [] { stop_a_writer(Reclaim::kCloseEndpoint, false); });
  cases.start("removing the address", [] { stop_a_writer(Reclaim::kRemoveAddress, false); });
  cases.start("the peer timeout", [] { stop_a_writer(Reclaim::kTimeOut, false); });
  cases.start("exit", [] { stop_a_writer(Reclaim::kExit, true); });
  cases.join();
}

}  // namespace
}  // namespace fabtest
