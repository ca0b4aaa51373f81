// Shared memory on a machine that only the guest can be: two NUMA nodes, and Yama at our command.
#include <fstream>

#include "fabtests/faults/scenes.hpp"
#include "fabtests/verbs/nobody.hpp"

namespace fabtest {
namespace {

// In the guest, each processor is a node.
void move_to_node(int node) {
  cpu_set_t one{};
  CPU_SET(node, &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
}

// The line of numa_maps for the first shared region whose line starts with `start`.
std::string placement(const std::string& start) {
  std::ifstream maps("/proc/self/numa_maps");
  for (std::string line; getline(maps, line);) {
    if (line.starts_with(start) && line.find("memfd:netshm") != std::string::npos) return line;
  }
  throw Failure("no shared region is mapped");
}

TEST(GuestMachine, AQueueLiesOnItsReadersNode) {
  run_ranks(2, [](Rank& rank) {
    move_to_node(rank.id());
    Node node(rank, {.provider = kComposite});
    const std::string own_address = placement("").substr(0, 12);  // no peer's is mapped yet
    rank.barrier();
    for (int i = 0; i < 5; ++i) greet(node);
    expect_only_shm(node);
    const std::string line = placement(own_address);
    EXPECT_NE(line.find(" N" + std::to_string(rank.id()) + "="), std::string::npos) << line;
    EXPECT_EQ(line.find(" N" + std::to_string(1 - rank.id()) + "="), std::string::npos) << line;
    rank.barrier();
  });
}

TEST(GuestMachine, SiblingsCopyTwiceUnderYamaUnlessTheyNameATracer) {
  for (const auto& [scope, ptracer] : {std::pair{1, "no"}, {1, "yes"}, {0, "no"}}) {
    const bool copies_once = scope == 0 || std::string_view(ptracer) == "yes";
    ASSERT_TRUE(std::ofstream("/proc/sys/kernel/yama/ptrace_scope") << scope << std::flush);
    run_ranks(2, [copies_once, setting = ptracer](Rank& rank) {
      setenv("FI_SHM_PTRACER", setting, 1);
      become_nobody();
      Node node(rank, {.provider = kComposite});
      const Bytes out = pattern(rank.id(), kMiB);
      node.post_send(node.other, out);
      EXPECT_TRUE(holds_pattern(node.receive(kMiB), 1 - rank.id()));
      node.cq.wait(&out);
      expect_only_shm(node);
      EXPECT_EQ(node.stats().shm.direct_bytes, copies_once ? kMiB : 0);
      rank.barrier();
    });
  }
}

}  // namespace
}  // namespace fabtest
