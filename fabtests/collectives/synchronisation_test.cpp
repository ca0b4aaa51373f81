// One late rank tells the four models apart. Rank 0 broadcasts to rank 1, while rank 2 stays away.
#include "fabtests/collectives/member.hpp"

namespace fabtest {
namespace {

struct Seen {
  bool written;
  bool completed;
};

// What the punctual ranks must see before the late one has called.
void expect_before_the_last_call(uint64_t flags, Seen expected) {
  run_members(3, [&](Member& member) {
    const Group group = member.join();
    Call call(group, FI_BROADCAST, 4);
    const bool late = group.rank == 2;
    // With entry synchronisation the root may still fill its buffer after its call.
    const std::vector<uint64_t> final_source = call.source;
    if (flags & NETSHM_SYNC_ENTRY) std::ranges::fill(call.source, 0);
    if (!late) FI_POST(call.post(member, flags));
    member.rank.barrier();
    if (expected.written && group.rank == 1) wait_until("the data", [&] { return call.written(); });
    if (!late && expected.completed) call.verify(member.cq);
    EXPECT_TRUE(member.cq.stays_empty(30ms));
    EXPECT_EQ(call.written(), expected.written && group.rank == 1);
    std::ranges::copy(final_source, call.source.begin());
    member.rank.barrier();
    if (late) FI_POST(call.post(member, flags));
    if (late || !expected.completed) call.verify(member.cq);
  });
}

TEST(Synchronisation, NoneByDefault) {
  expect_before_the_last_call(0, {.written = true, .completed = true});
}

TEST(Synchronisation, OnExit) {
  expect_before_the_last_call(NETSHM_SYNC_EXIT, {.written = true, .completed = false});
}

TEST(Synchronisation, OnEntry) {
  expect_before_the_last_call(NETSHM_SYNC_ENTRY, {.written = false, .completed = false});
}

TEST(Synchronisation, OnBoth) {
  expect_before_the_last_call(NETSHM_SYNC_ENTRY | NETSHM_SYNC_EXIT,
                              {.written = false, .completed = false});
}

// The last two differ in a rank that has entered, but then makes no progress.
TEST(Synchronisation, OnlyExitWaitsForARankThatHasEntered) {
  for (const uint64_t exit : {0ULL, NETSHM_SYNC_EXIT}) {
    Job job(2);
    job.start_all([&](Rank& rank) {
      Member member(rank);
      const Group group = member.join();
      Call call(group, FI_BROADCAST, 4);
      rank.barrier();
      if (member.first()) rank.await("stopped");
      FI_POST(call.post(member, NETSHM_SYNC_ENTRY | exit));
      if (member.first()) {
        if (exit == 0) call.verify(member.cq);
        EXPECT_TRUE(member.cq.stays_empty(30ms));
        rank.publish("seen");
      } else {
        rank.publish("entered");
      }
      if (exit != 0 || !member.first()) call.verify(member.cq);
      rank.barrier();
    });
    job.await("entered", Meanwhile::kIdle);
    job.stop(1);
    job.publish("stopped");
    job.await("seen", Meanwhile::kIdle);
    job.resume(1);
    job.join();
  }
}

TEST(Synchronisation, ABarrierWaitsForEveryRank) {
  run_members(5, [](Member& member) {
    const Group group = member.join();
    for (size_t late = 0; late < 5; ++late) {
      Call call(group, FI_BARRIER, 0);
      if (group.rank != late) FI_POST(call.post(member));
      EXPECT_TRUE(member.cq.stays_empty());
      member.rank.barrier();
      if (group.rank == late) FI_POST(call.post(member));
      call.verify(member.cq);
    }
  });
}

TEST(Nodes, EveryCollectiveTakesEveryModel) {
  Cluster(2).run("01001", [](Member& member) {
    const Group group = member.join();
    for (const auto collective : kCollectives) {
      Call(group, collective, 3, 2).run(member, NETSHM_SYNC_ENTRY);
      Call(group, collective, 3000, 1).run(member, NETSHM_SYNC_EXIT);
      Call(group, collective, 300, 4).run(member, NETSHM_SYNC_ENTRY | NETSHM_SYNC_EXIT);
    }
  });
}

}  // namespace
}  // namespace fabtest
