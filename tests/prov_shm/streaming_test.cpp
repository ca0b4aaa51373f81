#include "prov_shm/streaming.hpp"

#include <gtest/gtest.h>

#include "tests/support/dice.hpp"

namespace netshm::shm {
namespace {

class Streaming : public testing::Test {
 protected:
  /// Returns how many of the pieces were streamed, if each way takes so long.
  unsigned send(unsigned pieces, Duration cached, Duration streamed) {
    unsigned count = 0;
    for (unsigned i = 0; i < pieces; ++i) {
      count += choice_.streams();
      if (choice_.is_trial()) choice_.on_trial(4096, choice_.streams() ? streamed : cached);
      choice_.next();
    }
    return count;
  }

 private:
  StreamingChoice choice_;
};

TEST_F(Streaming, FollowsTheCoresAsTheyPartAndMeet) {
  EXPECT_EQ(send(1280, 300ns, 600ns), 10);
  send(640, 2us, 600ns);
  EXPECT_EQ(send(1280, 2us, 600ns), 1270);
  send(128, 300ns, 600ns);
  EXPECT_EQ(send(1280, 300ns, 600ns), 10);
}

TEST_F(Streaming, IsNotSwayedByOneSlowTrialOrASmallGain) {
  send(1280, 300ns, 600ns);
  EXPECT_EQ(send(128, 1ms, 600ns), 1);
  EXPECT_EQ(send(1280, 900ns, 600ns), 10);
}

TEST(StreamingCopy, CopiesEveryByteAndNoMore) {
  test::Dice dice(1);
  for (size_t size = 1024; size < 1024 + 2 * kCacheLine; ++size) {
    const auto source = dice.bytes(size + 3);
    alignas(kCacheLine) std::array<std::byte, 2048> target{};
    copy_streaming(target.data(), Bytes(source).subspan(3));
    ASSERT_TRUE(test::same_bytes(Bytes(target).first(size), Bytes(source).subspan(3)));
    ASSERT_EQ(std::count(target.begin() + size, target.end(), std::byte{}), target.size() - size);
  }
}

}  // namespace
}  // namespace netshm::shm
