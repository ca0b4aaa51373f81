#include "core/base/lock.hpp"

#include <gtest/gtest.h>

#include <thread>

#include "tests/support/dice.hpp"

namespace netshm::test {
namespace {

// Long streaks make a thread the bias owner, and there are more threads than slots.
TEST(Lock, ExcludesWhileBiasOwnersComeAndGo) {
  Lock::enable_bias();
  for (const size_t thread_count : {2, 6}) {
    Lock lock;
    volatile size_t count = 0;
    std::atomic<size_t> entries = 0;
    const auto work = [&](uint64_t seed) {
      Dice dice(seed);
      for (int streak = 0; streak < 200; ++streak) {
        const size_t length = dice.size_up_to(4000);
        for (size_t i = 0; i < length; ++i) {
          const Lock::Guard guard =
              streak % 2 ? Lock::Guard(lock) : Lock::Guard(lock, Lock::kForWork);
          const size_t before = count;
          if (i + 1 == length) std::this_thread::sleep_for(1us);  // others arrive while it is held
          count = before + 1;
        }
        entries += length;
        std::this_thread::sleep_for(dice.up_to(200us));
      }
    };
    {
      std::vector<std::jthread> threads;
      while (threads.size() < thread_count) threads.emplace_back(work, threads.size() + 1);
      work(0);  // as the progress thread, which is never the bias owner
    }
    EXPECT_EQ(size_t{count}, entries.load());
  }
}

class TakingTurns : public testing::Test {
 protected:
  /// The other thread arrives, while this one does so much work in each sample.
  Duration wait_at_handover(uint32_t work) {
    Duration waited{};
    turns_.await(&threads_[++handovers_ % 2], [&] {
      waited += Turns::kSample;
      for (uint32_t i = 0; i < work; ++i) turns_.note_work();
    });
    return waited;
  }

 private:
  Turns turns_;
  std::array<char, 2> threads_{};
  size_t handovers_ = 0;
};

TEST_F(TakingTurns, BesideASlowThreadOnlyTheTrialsWait) {
  Duration waited{};
  for (uint32_t i = 0; i < 4 * Turns::kMostHandoversPerTrial; ++i)
    waited += wait_at_handover(Turns::kLeastWorkInSample - 1);
  EXPECT_EQ(waited, 4 * Turns::kSample);
}

TEST_F(TakingTurns, BesideAFastThreadEachWaitIsBoundedAndTheyEndWhenItSlowsDown) {
  for (uint32_t i = 1; i < Turns::kMostHandoversPerTrial; ++i)
    ASSERT_EQ(wait_at_handover(100), 0us);
  EXPECT_EQ(wait_at_handover(100), Turns::kLongestWait);
  EXPECT_EQ(wait_at_handover(100), Turns::kLongestWait);
  EXPECT_EQ(wait_at_handover(0), Turns::kSample);
  EXPECT_EQ(wait_at_handover(0), 0us);
  EXPECT_EQ(wait_at_handover(100), Turns::kLongestWait) << "one slow moment is soon forgotten";
}

}  // namespace
}  // namespace netshm::test
