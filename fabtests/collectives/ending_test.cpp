// The end of a group, by a close, a death or a lost share. Nothing waits for ever, and nothing
// stays.
#include "fabtests/collectives/member.hpp"

namespace fabtest {
namespace {

constexpr std::chrono::milliseconds kNotice = 3s;
constexpr size_t kLarge = 40000;  // words, which wait at the sender for their receive

int error_of(Member& member, const Group& group, fi_collective_op collective, size_t count,
             size_t root = 0) {
  Call call(group, collective, count, root);
  FI_POST(call.post(member));
  return member.cq.outcome(&call, kNotice).err;
}

void expect_all_to_fail(Member& member, const Group& group) {
  for (const auto collective : kCollectives) {
    for (const size_t count : {size_t{1}, kLarge})
      EXPECT_NE(error_of(member, group, collective, count, group.rank), 0) << collective;
  }
}

uint64_t broadcast_from_first(Member& member, const Group& group, uint64_t value) {
  FI_POST(fi_broadcast(member, &value, 1, nullptr, group.address(), group.members[0], FI_UINT64, 0,
                       &value));
  member.cq.wait(&value);
  return value;
}

// The second member closes each group without the root's broadcast, before or after its share
// comes.
TEST(Ending, NoShareOutlivesItsGroup) {
  run_members(2, [](Member& member) {
    for (const bool share_first : {false, true}) {
      Group old = member.local_group(1);
      if (!member.first() && !share_first) old.mc.close();
      member.rank.barrier();
      Call forgone(old, FI_BROADCAST, 1);
      if (member.first()) {
        FI_POST(forgone.post(member));
        member.cq.outcome(&forgone);
      } else if (share_first) {
        wait_until("the share", [&] { return member.stats().unexpected_messages > 0; });
      }
      member.rank.barrier();
      old.mc.close();
      member.rank.barrier();
      EXPECT_EQ(broadcast_from_first(member, member.local_group(1), member.first() ? 222 : 0), 222);
      await_nothing_held(member);
      member.rank.barrier();
    }
  });
}

TEST(Ending, ALateMemberGetsTheShareOfEachGroupUnderOneId) {
  run_members(2, [](Member& member) {
    if (!member.first()) member.rank.await("sent");
    for (uint64_t value = 1; value <= 100; ++value) {
      EXPECT_EQ(broadcast_from_first(member, member.local_group(1), member.first() ? value : 0),
                value);
    }
    member.rank.publish("sent");
  });
}

TEST(Ending, ACleanCloseFailsTheOthersLaterOperations) {
  run_members(5, [](Member& member) {
    for (const bool joined : {true, false}) {
      Group group = joined ? member.join() : member.local_group(1);
      Call(group, FI_BARRIER, 0).run(member);
      if (group.rank == 4) group.mc.close();
      member.rank.barrier();
      if (group.rank != 4) {
        EXPECT_EQ(error_of(member, group, FI_BARRIER, 0), FI_ECANCELED);
        expect_all_to_fail(member, group);
      }
      member.rank.barrier();
      await_nothing_held(member);
      member.rank.barrier();
    }
  });
}

// The two have never talked, so the close tells nobody.
TEST(Ending, AMemberThatWasNotToldOfACloseFindsOut) {
  for (const auto& [count, root] : {std::pair<size_t, size_t>{1, 1}, {kLarge, 0}, {1, 0}}) {
    run_members(2, [count = count, root = root](Member& member) {
      Group group = member.local_group(1);
      if (!member.first()) {
        group.mc.close();
        FI_CHECK(fi_av_remove(member.av, &member.other, 1, 0));
      }
      member.rank.barrier();
      // The root of a small scatter waits for nobody, so it hears only afterwards.
      const bool waits = count == kLarge || root == 1;
      if (member.first() && waits) {
        EXPECT_EQ(error_of(member, group, FI_SCATTER, count, root), FI_ECANCELED);
      } else if (member.first()) {
        doze_until(
            "an error", [&] { return error_of(member, group, FI_SCATTER, 1) == FI_ECANCELED; },
            kNotice);
      }
      member.rank.barrier();
      await_nothing_held(member);
    });
  }
}

TEST(Ending, ACloseSparesTheOperationsThatItsMemberHadFinished) {
  run_members(3, [](Member& member) {
    Group group = member.local_group(1);
    std::deque<Call> calls;
    // The root waits for the last member, long after the second has done its part and left.
    if (group.rank == 2) doze_for(700ms);
    for (int i = 0; i < 100; ++i) FI_POST(calls.emplace_back(group, FI_GATHER, 3).post(member));
    for (Call& call : calls) call.verify(member.cq);
  });
}

// The root finds the death, and calls nothing more. The first member's part had been done.
TEST(Ending, ADeathThatOneMemberFoundFailsTheLaterOperationsOfAll) {
  Job job(3);
  job.start_all([](Rank& rank) {
    Member member(rank);
    const Group group = member.local_group(1);
    Call(group, FI_BARRIER, 0).run(member);
    rank.barrier();
    if (rank.id() == 2) rank.await("never");
    if (rank.id() == 1) rank.await("killed");
    const int error = error_of(member, group, FI_GATHER, 1, 1);
    EXPECT_EQ(error == 0, member.first());
    if (member.first()) {
      rank.publish("given");
      EXPECT_NE(error_of(member, group, FI_BROADCAST, 1, 1), 0);
      expect_all_to_fail(member, group);
    }
    rank.barrier();
  });
  job.await("given");
  job.kill(2);
  job.publish("killed");
  job.join();
}

TEST(Ending, ARootThatOnlySendsHearsOfADeath) {
  Job job(2);
  job.start_all([](Rank& rank) {
    Member member(rank);
    const Group group = member.join();
    rank.barrier();
    if (!member.first()) rank.await("never");
    rank.publish("joined");
    rank.await("killed");
    doze_until(
        "an error", [&] { return error_of(member, group, FI_BROADCAST, 1) != 0; }, kNotice);
  });
  job.await("joined");
  job.kill(1);
  job.publish("killed");
  job.join();
}

// The member is stopped until the root has given it up. On shared memory, what is lost is what
// found no room in its ring.
constexpr size_t kBroadcasts = 300, kWords = 1024;

void after_lost_shares(const std::function<void(Member&, Group&)>& body) {
  Job job(2);
  job.start_all([&](Rank& rank) {
    setenv("FI_NET_PEER_TIMEOUT", (std::to_string(scaled(1s).count()) + "ms").c_str(), 1);
    Member member(rank);
    Group group = member.join();
    rank.barrier();
    rank.publish("joined");
    rank.await("stopped", Meanwhile::kDoze);
    if (member.first()) {
      for (size_t i = 0; i < kBroadcasts; ++i) Call(group, FI_BROADCAST, kWords).run(member);
      doze_until("the timeout", [&] { return member.stats().pending_sends == 0; });
      rank.publish("given up");
    }
    body(member, group);
    rank.barrier();
  });
  job.await("joined");
  job.stop(1);
  job.publish("stopped");
  job.await("given up", Meanwhile::kDoze);
  job.resume(1);
  job.join();
}

TEST(Ending, ALostShareFailsItsOperationAndTheLaterOnes) {
  after_lost_shares([](Member& member, Group& group) {
    if (!member.first()) {
      // A call that brings the news of the old connection's end may fail.
      const Bytes empty;
      wait_until("a new connection", [&] {
        member.post_send(member.other, empty);
        return member.cq.outcome(&empty).err == 0;
      });
      size_t succeeded = 0;
      while (error_of(member, group, FI_BROADCAST, kWords) == 0) ++succeeded;
      EXPECT_LT(succeeded, kBroadcasts);
      member.rank.publish("failed");
    }
    member.rank.await("failed", Meanwhile::kDoze);
    expect_all_to_fail(member, group);
  });
}

TEST(Ending, ALostShareThatFailedNoOperationFailsTheClose) {
  after_lost_shares([](Member& member, Group& group) {
    if (!member.first()) return;
    group.mc.close();
    EXPECT_EQ(fi_close(&std::exchange(*member.ep.out(), nullptr)->fid), -FI_ETIMEDOUT);
  });
}

// No member receives anything from another, so no share shows the disagreement.
TEST(Disagreement, IsFoundThoughAllMembersWait) {
  run_members(2, [](Member& member) {
    const Group group = member.join();
    EXPECT_EQ(error_of(member, group, FI_BROADCAST, 1, 1 - group.rank), FI_EINVAL);
    EXPECT_EQ(error_of(member, group, FI_SCATTER, kLarge, group.rank), FI_EINVAL);
    // The second member's part is done at once, and is not what the first waits for.
    const int error = member.first() ? error_of(member, group, FI_SCATTER, kLarge, 0)
                                     : error_of(member, group, FI_GATHER, 1, 0);
    EXPECT_TRUE(error == FI_EINVAL || !member.first()) << error;
    Call(group, FI_ALLREDUCE, 10).run(member);
    await_nothing_held(member);
    member.rank.barrier();
  });
}

}  // namespace
}  // namespace fabtest
