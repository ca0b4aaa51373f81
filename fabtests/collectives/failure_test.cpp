// Members that die, leave or disagree.
#include "fabtests/collectives/member.hpp"

namespace fabtest {
namespace {

// Rank 1 is the odd one. With exit synchronisation, nobody can be done before it is found out.
void check_disagreements(Member& member) {
  const Group group = member.join();
  const bool odd = group.rank == 1;
  const auto expect_refusal = [&](Call& call) {
    FI_POST(call.post(member, NETSHM_SYNC_EXIT));
    const Completion outcome = member.cq.outcome(&call);
    EXPECT_EQ(outcome.err, FI_EINVAL) << outcome.text;
    EXPECT_FALSE(call.overran());
  };
  for (const auto collective : std::span(kCollectives).subspan(1)) {
    // The last two pairs would take different algorithms.
    for (const auto& [usual, other] : {std::pair{4, 3}, {0, 1}, {2, 9000}, {9000, 2}}) {
      Call call(group, collective, odd ? other : usual);
      expect_refusal(call);
    }
    Call call(group, collective, 5);
    if (odd) call.datatype = FI_DOUBLE;
    expect_refusal(call);
    Call(group, collective, 5).run(member);
  }
  await_nothing_held(member);
  member.rank.barrier();
}

TEST(Disagreement, FailsThatOperationAlone) { run_members(5, check_disagreements); }

TEST(Nodes, DisagreementFailsThatOperationAlone) { Cluster(3).run("011202", check_disagreements); }

// Most survivors never talk to the victim, and must be told by those who do.
TEST(Death, FailsEverySurvivorThatWaits) {
  constexpr int kVictim = 4;
  Job job(6);
  job.start_all([&](Rank& rank) {
    Member member(rank);
    const Group group = member.join();
    rank.barrier();
    if (rank.id() == kVictim) rank.await("never");
    std::deque<Call> calls;
    for (const auto collective : kCollectives) {
      FI_POST(calls.emplace_back(group, collective, 1).post(member, NETSHM_SYNC_EXIT));
    }
    FI_POST(calls.emplace_back(group, FI_ALLREDUCE, 40000).post(member));
    FI_POST(calls.emplace_back(group, FI_BROADCAST, 40000, kVictim).post(member));
    if (member.first()) rank.publish("waiting");
    for (Call& call : calls) EXPECT_NE(member.cq.outcome(&call).err, 0);
    Call later(group, FI_BARRIER, 0);
    FI_POST(later.post(member));
    EXPECT_NE(member.cq.outcome(&later).err, 0);
    Call(member.join({0, 1, 2, 3, 5}), FI_ALLREDUCE, 10).run(member);
    rank.barrier();
  });
  job.await("waiting", Meanwhile::kIdle);
  job.kill(kVictim);
  job.join();
}

TEST(Death, AMemberThatClosesFailsAJoin) {
  run_ranks(3, [](Rank& rank) {
    Member member(rank);
    if (rank.id() == 2) {
      member.ep.close();
    } else {
      Fid<fid_mc> group;
      FI_CHECK(fi_join_collective(member, FI_ADDR_NOTAVAIL, member.make_set(member.peers), 0,
                                  group.out(), nullptr));
      EXPECT_NE(member.await_join(group), 0);
      EXPECT_EQ(fi_barrier(member, fi_mc_addr(group), nullptr), -FI_EOPBADSTATE);
    }
    rank.barrier();
  });
}

TEST(Closing, AGroupCancelsItsOperationsEverywhere) {
  run_members(3, [](Member& member) {
    Group group = member.join();
    Call call(group, FI_ALLREDUCE, 40000);
    if (group.rank != 2) FI_POST(call.post(member));
    member.rank.barrier();
    if (member.first()) {
      EXPECT_EQ(fi_close(member.ep.fid()), -FI_EBUSY);
      group.mc.close();
    }
    member.rank.barrier();  // or the operation might complete before the close
    if (group.rank == 2) FI_POST(call.post(member));
    EXPECT_EQ(member.cq.outcome(&call).err, FI_ECANCELED);
    member.rank.barrier();
    progress_for(20ms);
    await_nothing_held(member);
    member.rank.barrier();
  });
}

TEST(Closing, AfterAFailureCancelsTheOthersLaterOperations) {
  run_members(3, [](Member& member) {
    Group group = member.local_group(7);
    Call odd(group, FI_ALLREDUCE, 1 + group.rank), early(group, FI_ALLREDUCE, 40000);
    FI_POST(odd.post(member, NETSHM_SYNC_EXIT));
    if (!member.first()) FI_POST(early.post(member));
    EXPECT_EQ(member.cq.outcome(&odd).err, FI_EINVAL);
    if (member.first()) {
      group.mc.close();
    } else {
      EXPECT_EQ(member.cq.outcome(&early).err, FI_ECANCELED);
      Call late(group, FI_BARRIER, 0);
      FI_POST(late.post(member));
      EXPECT_EQ(member.cq.outcome(&late).err, FI_ECANCELED);
    }
    group.mc.close();
    Call(member.local_group(7), FI_ALLREDUCE, 10).run(member);
    await_nothing_held(member);
    member.rank.barrier();
  });
}

TEST(Closing, TellsTheOthersThoughOneHasNoRoom) {
  Job job(3);
  job.start_all([](Rank& rank) {
    setenv("FI_NET_SEND_LIMIT", "64K", 1);
    Member member(rank);
    Group group = member.join();
    if (rank.id() == 1) rank.publish("joined");
    rank.await("stopped");
    Call call(group, FI_BARRIER, 0);
    FI_POST(call.post(member));
    if (member.first()) {
      const Bytes filler(1024);
      while (fi_tinject(member, filler.data(), filler.size(), member.peers[1], 0) == 0) {
      }
      group.mc.close();
    }
    const int error = member.cq.outcome(&call).err;
    const bool may_have_all_it_needs = rank.id() == 1;
    EXPECT_TRUE(error == FI_ECANCELED || (may_have_all_it_needs && error == 0)) << error;
    if (rank.id() == 2) rank.publish("told");
    rank.barrier();
  });
  job.await("joined");
  job.stop(1);
  job.publish("stopped");
  job.await("told");
  job.resume(1);
  job.join();
}

// The last member's shares come when the root has given up all these operations.
TEST(Disagreement, InEveryOperationUnderWayLeavesNothingHeld) {
  run_members(3, [](Member& member) {
    const Group group = member.join();
    member.rank.barrier();
    if (group.rank == 2) member.rank.await("given up", Meanwhile::kIdle);
    std::deque<Call> calls;
    for (int i = 0; i < 1000; ++i) {
      FI_POST(calls.emplace_back(group, FI_GATHER, group.rank == 1 ? 2 : 1).post(member));
    }
    for (Call& call : calls) {
      const int error = member.cq.outcome(&call).err;
      EXPECT_TRUE(error == FI_EINVAL || !member.first()) << error;
    }
    if (member.first()) member.rank.publish("given up");
    member.rank.barrier();
    progress_for(20ms);
    await_nothing_held(member);
    member.rank.barrier();
  });
}

TEST(FullReceiveQueue, HoldsUpNoCollective) {
  run_members(2, [](Member& member) {
    const Group group = member.join();
    while (fi_trecv(member, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 1, 0, nullptr) == 0) {
    }
    Call(group, FI_ALLREDUCE, 10).run(member);
    member.rank.barrier();
  });
}

}  // namespace
}  // namespace fabtest
