// A mapped region is closed, or loses its process.
#include <sys/syscall.h>

#include <csignal>
#include <thread>

#include "fabtests/mapped/shared_region.hpp"

namespace fabtest {
namespace {

TEST(Mapped, AClosedRegionIsUnmappedAndItsKeyCanBeUsedAgain) {
  run_pair(
      {.mr_mode = 0},
      [](Node& node) {
        const Remote remote = offered(node);
        await_window(node, remote);
        const size_t mappings = Holdings::now().shared_mappings;
        done_with(node);
        node.rank.await("closed");
        doze_until("the unmapping", [&] { return Holdings::now().shared_mappings < mappings; });
        EXPECT_EQ(write_word(node, remote, 1), FI_EACCES);
        node.rank.publish("refused");
        EXPECT_EQ(offered(node, "next").key, remote.key);
        await_window(node, remote);
        EXPECT_EQ(write_word(node, remote, 2), 0);
        done_with(node, "next");
      },
      [](Node& node) {
        const AllocatedMemory first(node.domain, 4096);
        const AllocatedMemory second(node.domain, 4096);
        serve(node, Registration(node.domain, first.bytes).remote);
        node.rank.publish("closed");
        node.rank.await("refused");
        serve(node, Registration(node.domain, second.bytes).remote, "next");
        EXPECT_EQ(first.word(), 0U);
        EXPECT_EQ(second.word(), 2U);
      });
}

TEST(Mapped, NothingTouchesARegionThatIsClosedUnderAStreamOfWrites) {
  constexpr int kRounds = 8;
  run_pair(
      {},
      [](Node& node) {
        const Bytes out(64 * kKiB, 1);
        for (int round = 0; round < kRounds; ++round) {
          const Remote remote = offered(node, numbered("region", round));
          await_window(node, remote);
          wait_until("a refusal", [&] {
            post_write(node, node.other, out, remote);
            return node.cq.outcome(&out).err == FI_EACCES;
          });
          node.rank.barrier();
        }
      },
      [](Node& node) {
        const FileMemory memory(64 * kKiB);
        for (int round = 0; round < kRounds; ++round) {
          Registration region(node.domain, memory.bytes);
          node.rank.publish_value(numbered("region", round), region.remote);
          wait_until("a write", [&] { return __atomic_load_n(&memory.word(), __ATOMIC_RELAXED); });
          region.mr.close();
          std::ranges::fill(memory.bytes, 0);
          node.rank.barrier();
          ASSERT_TRUE(holds_only(memory.bytes, 0));
        }
      });
}

constexpr size_t kHeldWrite = kMiB;
Rank* held_rank;
uint8_t* held_page;

// The copy runs into a page that it cannot read, and stays here until the test lets it go on.
void hold_in_mid_copy(int /*signal*/) {
  held_rank->publish("in mid-copy");
  while (!held_rank->published("go on")) usleep(1000);
  mprotect(held_page, getpagesize(), PROT_READ);
}

void write_and_be_held(Node& node) {
  const Remote remote = offered(node);
  await_window(node, remote);
  const FileMemory source(kHeldWrite);
  fill_pattern(source.bytes, 4);
  held_rank = &node.rank;
  held_page = &source.bytes[kHeldWrite / 2];
  std::signal(SIGSEGV, hold_in_mid_copy);
  mprotect(held_page, getpagesize(), PROT_NONE);
  FI_POST(fi_write(node.ep, source.bytes.data(), kHeldWrite, nullptr, node.other, remote.addr,
                   remote.key, nullptr));
  node.cq.drain(1);
}

void close_beside_held_writer(bool endpoint, bool dies) {
  Job job(2);
  job.start(kInitiator, as_node(write_and_be_held));
  job.start(kTarget, as_node([=](Node& node) {
              const FileMemory memory(kHeldWrite);
              Registration region(node.domain, memory.bytes);
              node.rank.publish_value("region", region.remote);
              node.rank.await("in mid-copy");
              node.rank.publish("closing");
              endpoint ? node.ep.close() : region.mr.close();
              node.rank.publish("closed");
              if (!dies) {
                EXPECT_TRUE(holds_pattern(memory.bytes, 4));
              }
            }));
  job.await("closing");
  std::this_thread::sleep_for(60ms);
  EXPECT_FALSE(job.published("closed"));
  dies ? job.kill(kInitiator) : job.publish("go on");
  job.join();
}

TEST(Mapped, ACloseWaitsForAnInitiatorThatIsStoppedInMidCopy) {
  for (const bool endpoint : {false, true}) {
    for (const bool dies : {false, true}) close_beside_held_writer(endpoint, dies);
  }
}

TEST(Mapped, NoAccessSucceedsOnceTheTargetIsDead) {
  Job job(2);
  job.start(kInitiator, as_node([](Node& node) {
              const Remote remote = offered(node);
              await_window(node, remote);
              node.rank.publish("mapped");
              node.rank.await("dead", Meanwhile::kIdle);
              EXPECT_NE(write_word(node, remote, 1), 0);
            }));
  job.start(kTarget, as_node([](Node& node) {
              const FileMemory memory(4096);
              const Registration region(node.domain, memory.bytes);
              node.rank.publish_value("region", region.remote);
              node.rank.await("mapped");
              // This child keeps the sockets open, so no hang-up tells of the death for a while.
              if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
                usleep(200'000);
                syscall(SYS_exit_group, 0);
              }
              node.rank.publish("ready to die");
              live_until_killed();
            }));
  job.await("ready to die");
  job.kill(kTarget);
  job.publish("dead");
  job.join();
}

// Whatever the target's setting says, the one who would get the SIGBUS decides.
TEST(Mapped, AFileThatCouldBeTruncatedCanBeRefused) {
  Job job(2);
  const Setting only_sealed("FI_SHM_MAP_REGIONS", " Sealed");
  job.start(kInitiator, as_node([](Node& node) {
              expect_no_window(node, offered(node));
              done_with(node);
            }));
  const Setting any_file("FI_SHM_MAP_REGIONS", "yes");
  job.start(kTarget, as_node([](Node& node) {
              const FileMemory memory(4096, memfd_create("unsealable", 0));
              serve(node, Registration(node.domain, memory.bytes).remote);
            }));
  job.join();
}

}  // namespace
}  // namespace fabtest
