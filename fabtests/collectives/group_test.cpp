// Sets, the ways to make a group, queries, and calls that must be refused.
#include <pthread.h>

#include <thread>

#include "fabtests/collectives/member.hpp"

namespace fabtest {
namespace {

// A set shows its members and their order only through a group.
void expect_members(Member& member, fid_av_set* set, const std::vector<fi_addr_t>& expected) {
  if (std::ranges::count(expected, member.self) == 0) {
    EXPECT_EQ(fi_av_set_remove(set, member.self), -FI_EINVAL);
    return;
  }
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  FI_CHECK(fi_av_set_addr(set, &address));
  Fid<fid_mc> group;
  FI_CHECK(fi_join_collective(member, address, set, 0, group.out(), nullptr));
  ASSERT_EQ(member.await_join(group), 0);
  std::vector<fi_addr_t> members(expected.size());
  FI_POST(fi_allgather(member, &member.self, 1, nullptr, members.data(), nullptr, address,
                       FI_UINT64, 0, &members));
  member.cq.wait(&members);
  EXPECT_EQ(members, expected);
}

TEST(Sets, KeepTheirOrder) {
  run_members(4, [](Member& member) {
    Fid<fid_av_set> set;
    fi_av_set_attr odd{.start_addr = 1, .end_addr = 100, .stride = 2};
    FI_CHECK(fi_av_set(member.av, &odd, set.out(), nullptr));
    expect_members(member, set, {1, 3});
    FI_CHECK(fi_av_set_union(set, member.make_set({2, 3, 0})));
    expect_members(member, set, {1, 3, 2, 0});
    FI_CHECK(fi_av_set_intersect(set, member.make_set({0, 2, 3})));
    expect_members(member, set, {3, 2, 0});
    FI_CHECK(fi_av_set_diff(set, member.make_set({1, 2})));
    FI_CHECK(fi_av_set_insert(set, 1));
    expect_members(member, set, {3, 0, 1});
    FI_CHECK(fi_av_set_remove(set, 0));
    expect_members(member, set, {3, 1});
    FI_CHECK(fi_av_set_diff(set, set));
    expect_members(member, set, {});

    Fid<fid_av_set> all;
    fi_av_set_attr universe{.flags = FI_UNIVERSE | FI_ALLGATHER_SET};
    FI_CHECK(fi_av_set(member.av, &universe, all.out(), nullptr));
    expect_members(member, all, {0, 1, 2, 3});
  });
}

TEST(Sets, RefuseBadInput) {
  run_members(2, [](Member& member) {
    Fid<fid_av_set> refused;
    for (fi_av_set_attr attr : {fi_av_set_attr{0, 0, 1, 0}, {0, 1, 0, 1}, {1, 0, 1, 1}}) {
      EXPECT_EQ(fi_av_set(member.av, &attr, refused.out(), nullptr), -FI_EINVAL);
    }
    const auto set = member.make_set({member.other});
    EXPECT_EQ(fi_av_set_insert(set, member.other), -FI_EINVAL);
    EXPECT_EQ(fi_av_set_insert(set, 7), -FI_EINVAL);
    EXPECT_EQ(fi_av_set_union(set, nullptr), -FI_EINVAL);
    Fid<fid_mc> group;
    EXPECT_EQ(fi_join_collective(member, FI_ADDR_NOTAVAIL, set, 0, group.out(), nullptr),
              -FI_EINVAL);
  });
}

TEST(Creation, ALocalGroupSendsNothingAndWaitsForNobody) {
  run_members(3, [](Member& member) {
    if (!member.first()) member.rank.await("sent");
    const Group group = member.local_group(7);
    EXPECT_EQ(member.stats().net.tx_messages + member.stats().shm.tx_messages, 0);
    Call(group, FI_BROADCAST, 3).run(member);
    member.rank.publish("sent");

    std::vector<fi_addr_t> members = member.peers;
    Fid<fid_mc> refused;
    EXPECT_EQ(create_group(member, {7, 3, group.rank, members.data()}, refused), -FI_EADDRINUSE);
    EXPECT_EQ(create_group(member, {8, 3, (group.rank + 1) % 3, members.data()}, refused),
              -FI_EINVAL);
    EXPECT_EQ(create_group(member, {8, 3, group.rank, nullptr}, refused), -FI_EINVAL);
    Call(member.local_group(8), FI_ALLTOALL, 3).run(member);
  });
}

TEST(Creation, ALocalGroupTakesTheCallersLayout) {
  run_members(4, [](Member& member) {
    Group group{{}, member.peers, static_cast<size_t>(member.rank.id())};
    const uint64_t nodes[] = {5, 9, 5, 9};
    FI_CHECK(create_group(member, {1, 4, group.rank, group.members.data(), nodes}, group.mc));
    Call(group, FI_ALLREDUCE, 1).run(member);
    member.rank.barrier();  // until all messages have left
    // Bytes and not messages, since a member that has to wait sends inquiries, which have none.
    const netshm_stats stats = member.stats();
    EXPECT_EQ(stats.net.tx_bytes + stats.shm.tx_bytes, group.rank < 2 ? 16 : 8);
  });
}

int allgather_on_board(const void* mine, void* all, size_t size, void* rank) {
  auto* next = static_cast<uint8_t*>(all);
  const std::span own(static_cast<const uint8_t*>(mine), size);
  for (const Bytes& each : static_cast<Rank*>(rank)->gather_bytes(own)) {
    next = std::ranges::copy(each, next).out;
  }
  return 0;
}

TEST(Creation, ACollectiveGroupFillsTheAddressVectorAndNeedsNoEventQueue) {
  run_ranks(3, [](Rank& rank) {
    Endpoint endpoint({.caps = FI_TAGGED | FI_COLLECTIVE});
    Group group{{}, std::vector<fi_addr_t>(3), static_cast<size_t>(rank.id())};
    netshm_group_attr attr{group.rank,         3,    group.rank, group.members.data(), nullptr,
                           allgather_on_board, &rank};
    EXPECT_EQ(create_group(endpoint, attr, group.mc), -FI_EINVAL);  // the ids differ
    attr.id = 1;
    FI_CHECK(create_group(endpoint, attr, group.mc));
    Call call(group, FI_GATHER, 5, 2);
    FI_POST(call.post(endpoint));
    call.verify(endpoint.cq);
    endpoint.send(group.members[(group.rank + 1) % 3], pattern(rank.id(), 9));
    EXPECT_TRUE(holds_pattern(endpoint.receive(9), (rank.id() + 2) % 3));

    Fid<fid_mc> refused;
    attr.allgather = [](const void*, void*, size_t, void*) { return -FI_ETIMEDOUT; };
    EXPECT_EQ(create_group(endpoint, attr, refused), -FI_ETIMEDOUT);
    Fid<fid_av_set> set;
    fi_av_set_attr universe{.flags = FI_UNIVERSE};
    FI_CHECK(fi_av_set(endpoint.av, &universe, set.out(), nullptr));
    EXPECT_EQ(fi_join_collective(endpoint, FI_ADDR_NOTAVAIL, set, 0, refused.out(), nullptr),
              -FI_ENOEQ);
    rank.barrier();
  });
}

TEST(Creation, IsNoCancellationPoint) {
  run_members(1, [](Member& member) {
    netshm_group_attr attr{.id = 1, .size = 1};
    attr.allgather = [](const void* mine, void* all, size_t size, void*) {
      pthread_testcancel();
      std::memcpy(all, mine, size);
      return 0;
    };
    Fid<fid_mc> group;
    int result = -1;
    std::thread([&] {
      pthread_cancel(pthread_self());
      result = create_group(member, attr, group);
      pthread_testcancel();
      ADD_FAILURE() << "the request to cancel was lost";
    }).join();
    EXPECT_EQ(result, 0);
  });
}

TEST(Calls, ThatAreRefusedLeaveTheGroupInStep) {
  run_members(2, [](Member& member) {
    const Group group = member.join();
    double word = 0;
    const auto reduce = [&](void* buffer, size_t count, fi_addr_t to, fi_addr_t root, fi_op op,
                            uint64_t flags) {
      return fi_reduce(member, buffer, count, nullptr, &word, nullptr, to, root, FI_DOUBLE, op,
                       flags, nullptr);
    };
    if (member.first()) {
      EXPECT_EQ(reduce(nullptr, 1, group.address(), 0, FI_SUM, 0), -FI_EINVAL);
      EXPECT_EQ(reduce(&word, SIZE_MAX / 4, group.address(), 0, FI_SUM, 0), -FI_EMSGSIZE);
      EXPECT_EQ(reduce(&word, 1, member.other, 0, FI_SUM, 0), -FI_EINVAL);
      EXPECT_EQ(reduce(&word, 1, group.address(), 9, FI_SUM, 0), -FI_EINVAL);
      EXPECT_EQ(reduce(&word, 1, group.address(), 0, FI_BOR, 0), -FI_EOPNOTSUPP);
      EXPECT_EQ(reduce(&word, 1, group.address(), 0, FI_SUM, FI_PEEK), -FI_EBADFLAGS);
    }
    Call(group, FI_ALLREDUCE, 1).run(member);
  });
}

TEST(Calls, CountOnceHoweverManyMessagesTheyTake) {
  run_nodes(3, {.caps = FI_MSG | FI_COLLECTIVE, .enable = false}, [](Node& node) {
    const Counter& sent = node.bind_counter(FI_SEND);
    const Counter& received = node.bind_counter(FI_RECV);
    node.connect();
    Group group{{}, node.peers, static_cast<size_t>(node.rank.id())};
    FI_CHECK(create_group(node, {1, 3, group.rank, group.members.data()}, group.mc));
    for (int i = 0; i < 10; ++i) FI_POST(fi_barrier(node, group.address(), nullptr));
    node.cq.drain(10);
    EXPECT_TRUE(node.cq.stays_empty());
    EXPECT_EQ(sent.value(), 10);
    EXPECT_EQ(received.value(), 0);
  });
}

TEST(Calls, UnderWayAreBounded) {
  constexpr size_t kBound = 16384;
  run_members(2, [](Member& member) {
    const Group group = member.join();
    if (!member.first()) member.rank.await("full");
    for (size_t i = 0; i < kBound; ++i) FI_POST(fi_barrier(member, group.address(), nullptr));
    if (member.first()) {
      EXPECT_EQ(fi_barrier(member, group.address(), nullptr), -FI_EAGAIN);
      member.rank.publish("full");
    }
    member.cq.drain(kBound);
  });
}

TEST(Query, TellsWhatIsSupported) {
  run_alone([] {
    const Domain domain({.caps = FI_COLLECTIVE});
    fi_collective_attr attr{};
    const auto query = [&](fi_collective_op collective, fi_op op, fi_datatype datatype) {
      attr = {op, datatype};
      return fi_query_collective(domain, collective, &attr, 0);
    };
    EXPECT_EQ(query(FI_BARRIER, FI_NOOP, FI_VOID), 0);
    EXPECT_EQ(query(FI_ALLTOALL, FI_NOOP, FI_VOID), -FI_EOPNOTSUPP);
    EXPECT_EQ(query(FI_ALLREDUCE, FI_NOOP, FI_INT32), -FI_EOPNOTSUPP);
    EXPECT_EQ(query(FI_REDUCE, FI_MAX, FI_FLOAT_COMPLEX), -FI_EOPNOTSUPP);
    EXPECT_EQ(query(FI_REDUCE_SCATTER, FI_MAX, FI_FLOAT), 0);
    EXPECT_EQ(attr.datatype_attr.size, sizeof(float));
    EXPECT_EQ(attr.datatype_attr.count, 1U << 30);
    EXPECT_EQ(attr.max_members, 16384);
  });
}

TEST(Absent, EveryCallSaysSo) {
  run_alone([] {
    const Endpoint endpoint;
    fi_av_set_attr attr{.flags = FI_UNIVERSE};
    fi_collective_attr barrier{FI_NOOP, FI_VOID};
    Fid<fid_av_set> set;
    void* table = nullptr;
    EXPECT_FALSE(endpoint.info().caps & FI_COLLECTIVE);
    EXPECT_EQ(fi_barrier(endpoint, 0, nullptr), -FI_ENOSYS);
    EXPECT_EQ(fi_av_set(endpoint.av, &attr, set.out(), nullptr), -FI_ENOSYS);
    EXPECT_EQ(fi_query_collective(endpoint.domain, FI_BARRIER, &barrier, 0), -FI_ENOSYS);
    EXPECT_EQ(fi_open_ops(endpoint.ep.fid(), NETSHM_OPS_COLLECTIVE, 0, &table, nullptr),
              -FI_ENOSYS);
  });
}

}  // namespace
}  // namespace fabtest
