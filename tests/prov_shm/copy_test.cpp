#include <gtest/gtest.h>

#include "prov_shm/bulk_choice.hpp"
#include "prov_shm/copy_choice.hpp"
#include "prov_shm/distance.hpp"
#include "tests/support/dice.hpp"

namespace netshm::shm {
namespace {

TEST(ShmCopy, EachWayMovesEveryByteAndKeepsToItsLines) {
  constexpr size_t kLead = round_up(kLongestHead, kCacheLine) + kCacheLine;
  const auto untouched = [](Bytes bytes) {
    return std::ranges::all_of(bytes, [](std::byte each) { return each == std::byte{}; });
  };
  test::Dice dice(1);
  for (int round = 0; round < 600; ++round) {
    const auto way = static_cast<CopyWay>(round % 3);
    const auto head = dice.bytes(dice.pick({0, 24, 64, 232}));
    const size_t size = dice.pick({0, 1000, 2000, 4050}) + dice.below(130);
    const size_t skew = dice.below(70);
    SCOPED_TRACE(text("way {}, {} + {} bytes, skew {}", round % 3, head.size(), size, skew));
    const auto source = dice.bytes(skew + size);
    const Bytes body = Bytes(source).subspan(skew);
    alignas(4096) std::array<std::byte, 8192> pool{};
    copy_in(way, &pool[kLead], head, body);
    ASSERT_TRUE(test::same_bytes(Bytes(pool).subspan(kLead - head.size(), head.size()), head));
    ASSERT_TRUE(untouched(Bytes(pool).first(kLead - round_up(head.size(), kCacheLine))));
    ASSERT_TRUE(untouched(Bytes(pool).subspan(kLead + round_up(size, kCacheLine))));

    alignas(4096) std::array<std::byte, 8192> target{};
    copy_out_for(way)(&target[kLead + skew], &pool[kLead], size);
    ASSERT_TRUE(test::same_bytes(Bytes(target).subspan(kLead + skew, size), body));
    ASSERT_TRUE(untouched(Bytes(target).first(kLead + skew)));
    ASSERT_TRUE(untouched(Bytes(target).subspan(kLead + skew + size)));
  }
}

/// The share of long pieces that go in the `wanted` way, once it has learnt these `costs` of each.
double share_of(CopyWay wanted, CopyChoice& choice, bool far, std::array<Duration, 3> costs) {
  constexpr int kPieces = 100'000;
  int count = 0;
  for (int piece = -2 * kPieces; piece < kPieces; ++piece) {
    const auto [way, timed] = choice.plan(8 * kKiB, far);
    if (timed) choice.on_timed(8 * kKiB, far, way, costs.at(static_cast<size_t>(way)));
    count += piece >= 0 && way == wanted;
  }
  return static_cast<double>(count) / kPieces;
}

TEST(ShmCopyChoice, FollowsTheQuickestWayAsTheCoresPartAndMeet) {
  CopyChoice choice;
  EXPECT_GT(share_of(CopyWay::vectors, choice, false, {400ns, 200ns, 100ns}), 0.99);
  EXPECT_GT(share_of(CopyWay::streaming, choice, true, {800ns, 1100ns, 400ns}), 0.99);
  EXPECT_GT(share_of(CopyWay::string, choice, true, {300ns, 1100ns, 330ns}), 0.99);
  EXPECT_GT(share_of(CopyWay::string, choice, false, {120ns, 200ns, 330ns}), 0.99);
}

TEST(ShmDistance, IsNotSwayedByOneSlowOrQuickLoad) {
  constexpr Distance::Ticks kMemory = 300;
  Distance distance;
  const auto vote = [&](int times, Distance::Ticks ticks) {
    for (int i = 0; i < times; ++i) distance.vote(ticks, kMemory);
    return distance.is_far();
  };
  EXPECT_FALSE(vote(20, 90));
  EXPECT_FALSE(vote(1, 50'000));
  EXPECT_TRUE(vote(20, 320));
  EXPECT_TRUE(vote(1, 10));
  EXPECT_FALSE(vote(3, 90));
}

/// How many of 1,000 payloads take the pool, if the sender's part takes so long in each way.
int pooled_of_1000(BulkChoice& choice, size_t size, Duration pool, std::optional<Duration> single) {
  int count = 0;
  for (int round = -20; round < 20; ++round) {
    // As in a stream, single copies are timed only after a whole window has been chosen for.
    int pooled = 0;
    for (int i = 0; i < 50; ++i) {
      if (!choice.chooses_pool(size, Time{})) continue;
      choice.on_written(1, Time{});
      choice.on_written(size - 1, Time{} + pool);
      ++pooled;
    }
    for (int i = pooled; single && i < 50; ++i) choice.on_single_copy(size, size / 2, *single);
    if (round >= 0) count += pooled;
  }
  return count;
}

TEST(ShmBulkChoice, ChoosesForEachSizeAndChangesWithThePayloads) {
  BulkChoice choice;
  EXPECT_GT(pooled_of_1000(choice, BulkChoice::kShortest, 1us, 3us), 980);
  EXPECT_LT(pooled_of_1000(choice, kLongestFrame, 40us, 28us), 20);
  EXPECT_GT(pooled_of_1000(choice, BulkChoice::kShortest, 1us, 3us), 980);
  EXPECT_GT(pooled_of_1000(choice, kLongestFrame, 40us, 70us), 980);
}

TEST(ShmBulkChoice, ASenderThatLeavesTheCopyToItsPeerKeepsDoingSo) {
  BulkChoice choice;
  EXPECT_LT(pooled_of_1000(choice, 256 * kKiB, 5us, std::nullopt), 20);
}

TEST(ShmBulkChoice, ASenderWhosePayloadsWaitWhileItComputesReturnsToTheSingleCopy) {
  BulkChoice choice;
  EXPECT_GT(pooled_of_1000(choice, 256 * kKiB, 5us, 20us), 980);
  EXPECT_LT(pooled_of_1000(choice, 256 * kKiB, 2ms, std::nullopt), 20);
}

}  // namespace
}  // namespace netshm::shm
