// Members that are far ahead of the others.
#include <list>

#include "fabtests/collectives/member.hpp"

namespace fabtest {
namespace {

TEST(Ahead, ARootWhoseSharesFindNoRoomSleeps) {
  static constexpr size_t kWords =
      2048;  // a share that is copied, and counts against the send limit
  constexpr size_t kBroadcasts = 300;
  setenv("FI_NET_UNEXPECTED_LIMIT", "1MiB", 1);
  setenv("FI_NET_SEND_LIMIT", "1MiB", 1);
  run_members(2, [](Member& member) {
    const Group group = member.local_group(1);
    if (!member.first()) member.rank.await("slept", Meanwhile::kIdle);
    std::list<Call> calls;
    while (calls.size() < kBroadcasts)
      FI_CHECK(calls.emplace_back(group, FI_BROADCAST, kWords).post(member));
    if (member.first()) {
      progress_for(50ms);
      const auto before = processor_time();
      usleep(300'000);
      EXPECT_LT(processor_time() - before, scaled(60ms));
      member.rank.publish("slept");
    }
    for (Call& call : calls) call.verify(member.cq);
  });
  unsetenv("FI_NET_UNEXPECTED_LIMIT");
  unsetenv("FI_NET_SEND_LIMIT");
}

// The second member starts none until the first has started all, as after an MPI_Barrier.
TEST(Ahead, AMemberMayStartThousandsOfOperations) {
  run_members(2, [](Member& member) {
    const Group group = member.local_group(1);
    if (!member.first()) member.rank.await("started");
    std::list<Call> calls;
    while (calls.size() < 5000) FI_CHECK(calls.emplace_back(group, FI_ALLREDUCE, 1).post(member));
    member.rank.publish("started");
    for (Call& call : calls) call.verify(member.cq);
  });
}

}  // namespace
}  // namespace fabtest
