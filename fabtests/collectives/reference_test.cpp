// Every collective against a plain reference, on many layouts.
#include <bit>
#include <cmath>

#include "fabtests/collectives/member.hpp"

namespace fabtest {
namespace {

// Enough words for the bandwidth algorithms, and for more than one segment of a tree.
constexpr size_t kManyWords = 2051;
constexpr size_t kSegmentedWords = 33000;

// All are under way at once.
void check_all_collectives(Member& member, const Group& group) {
  const size_t size = group.members.size();
  std::deque<Call> calls;
  for (const fi_collective_op collective : kCollectives) {
    calls.emplace_back(group, collective, 0);
    for (size_t root = 0; root < size; ++root)
      calls.emplace_back(group, collective, root + 1, root);
    calls.emplace_back(group, collective, kManyWords, size / 2);
  }
  for (Call& call : calls) FI_POST(call.post(member));
  for (Call& call : calls) call.verify(member.cq);
}

// Groups of 1 to 9 ranks.
void check_every_size(Member& member) {
  std::vector<int> ranks;
  for (int newest = 0; newest < member.rank.size(); ++newest) {
    ranks.push_back(newest);
    if (member.rank.id() <= newest) check_all_collectives(member, member.join(ranks));
  }
  const Group everyone = member.join();
  for (const auto collective : {FI_BROADCAST, FI_REDUCE, FI_ALLREDUCE}) {
    Call(everyone, collective, kSegmentedWords, 4).run(member);
  }
}

TEST(Reference, OnOneHostWithLoss) { Cluster(1, 2).run("000000000", check_every_size); }

TEST(Nodes, TwoInterleavedWithLoss) { Cluster(2, 2).run("010101010", check_every_size); }

TEST(Nodes, ThreeEvenWithLoss) { Cluster(3, 2).run("000111222", check_every_size); }

TEST(Nodes, ThreeUnevenWithLoss) { Cluster(3, 2).run("012000200", check_every_size); }

// By rank. A rank may complete before its last message has left, hence the barriers.
std::vector<uint64_t> nic_bytes_of_allreduce(Member& member, const Group& group, size_t size) {
  member.rank.barrier();
  const uint64_t before = member.stats().net.tx_bytes;
  Call(group, FI_ALLREDUCE, size / 8).run(member);
  member.rank.barrier();
  return member.rank.gather(member.stats().net.tx_bytes - before);
}

TEST(Nodes, AnAllreduceCrossesTheLinkOnce) {
  Cluster(2).run("00110011", [](Member& member) {
    constexpr uint64_t kBytes = 256 << 10;
    for (const Group& group : std::array{member.join(), member.local_group(1)}) {
      EXPECT_EQ(nic_bytes_of_allreduce(member, group, kBytes),
                (std::vector<uint64_t>{kBytes, 0, kBytes, 0, 0, 0, 0, 0}));
    }
  });
}

TEST(Nodes, ARankWithoutSharedMemoryIsOneOfItsOwn) {
  run_ranks(4, [](Rank& rank) {
    Member member(rank, rank.id() != 0);
    const Group group = member.join();
    EXPECT_EQ(nic_bytes_of_allreduce(member, group, 800), (std::vector<uint64_t>{800, 800, 0, 0}));
    check_all_collectives(member, group);
    rank.barrier();
  });
}

TEST(Reference, GroupsMayOverlap) {
  run_members(4, [](Member& member) {
    std::deque<Group> groups;
    std::deque<Call> calls;
    for (const std::vector<int>& ranks : {std::vector{0, 1, 2}, {3, 2, 1}, {0, 1, 2}, {2, 0}}) {
      if (std::ranges::count(ranks, member.rank.id()) > 0) groups.push_back(member.join(ranks));
    }
    // Members need not agree on the order between groups.
    for (size_t i = 0; i < groups.size(); ++i) {
      const Group& group = groups[(i + member.rank.id()) % groups.size()];
      for (const auto collective : kCollectives) {
        FI_POST(calls.emplace_back(group, collective, 700, 1).post(member));
      }
    }
    for (Call& call : calls) call.verify(member.cq);
  });
}

TEST(Nodes, BuffersMayBeShared) {
  Cluster(2).run("0101", [](Member& member) {
    const Group group = member.join();
    const fi_addr_t all = group.address();
    for (const size_t count : {2, 3000}) {
      std::vector<uint64_t> words(4 * count);
      uint64_t* const whole = words.data();
      uint64_t* const own = whole + group.rank * count;
      const auto expect_shares = [&](const std::vector<uint64_t>& shares) {
        member.cq.wait(nullptr);
        for (size_t i = 0; i < shares.size() * count; ++i) ASSERT_EQ(words[i], shares[i / count]);
      };
      const uint64_t mark = group.rank + 1;
      std::fill_n(own, count, mark);
      FI_POST(
          fi_allgather(member, own, count, nullptr, whole, nullptr, all, FI_UINT64, 0, nullptr));
      expect_shares({1, 2, 3, 4});
      FI_POST(
          fi_alltoall(member, whole, count, nullptr, whole, nullptr, all, FI_UINT64, 0, nullptr));
      expect_shares({mark, mark, mark, mark});
      FI_POST(fi_reduce_scatter(member, whole, count, nullptr, whole, nullptr, all, FI_UINT64,
                                FI_SUM, 0, nullptr));
      expect_shares({10});
    }
  });
}

template <class T>
std::vector<T> allreduce_in_place(Member& member, const Group& group, std::vector<T> values,
                                  fi_datatype datatype, fi_op op) {
  FI_POST(fi_allreduce(member, values.data(), values.size(), nullptr, values.data(), nullptr,
                       group.address(), datatype, op, 0, &values));
  member.cq.wait(&values);
  return values;
}

TEST(Reference, EveryReduction) {
  run_members(3, [](Member& member) {
    const Group group = member.join();
    const int16_t own = std::array<int16_t, 3>{-3, 5, 14}[group.rank];
    const std::pair<fi_op, int16_t> cases[] = {
        {FI_MIN, -3}, {FI_MAX, 14}, {FI_SUM, 16}, {FI_PROD, -210}, {FI_LOR, 1},
        {FI_LAND, 1}, {FI_BOR, -1}, {FI_BAND, 4}, {FI_LXOR, 1},    {FI_BXOR, -10}};
    for (const auto& [op, result] : cases) {
      EXPECT_EQ(allreduce_in_place(member, group, std::vector(67, own), FI_INT16, op),
                std::vector(67, result));
    }
  });
}

TEST(Reference, EveryRankAndRunGetsTheSameBits) {
  run_members(6, [](Member& member) {
    const Group group = member.join();
    for (const auto& [count, op] : {std::pair{50, FI_SUM}, {50, FI_MIN}, {3000, FI_SUM}}) {
      // Rounding depends on the order, and so does the choice between zeros, or between NaNs.
      std::vector<double> own(count);
      for (int i = 0; i < count; ++i) own[i] = std::sin(i) * std::pow(-37.1, (i + group.rank) % 9);
      own[0] = group.rank % 2 == 0 ? 0.0 : -0.0;
      own[1] = std::nan(std::to_string(group.rank + 1).c_str());
      std::vector<uint64_t> digests;
      for (size_t late = 0; late < 3; ++late) {
        if (group.rank == late) progress_for(2ms);
        uint64_t digest = 0;
        for (const double value : allreduce_in_place(member, group, own, FI_DOUBLE, op)) {
          digest = digest * 1'000'003 + std::bit_cast<uint64_t>(value);
        }
        std::ranges::copy(member.rank.gather(digest), std::back_inserter(digests));
      }
      EXPECT_EQ(digests, std::vector(digests.size(), digests.front()));
    }
  });
}

}  // namespace
}  // namespace fabtest
