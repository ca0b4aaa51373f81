#include "prov_shm/ring.hpp"

#include <gtest/gtest.h>

#include <deque>

#include "prov_shm/segment.hpp"
#include "tests/support/dice.hpp"

namespace netshm::shm {
namespace {

// Each line of each payload starts with the very header that will be due there a lap later.
TEST(ShmRing, DeliversEachRecordOnceEvenIfPayloadLooksLikeAHeader) {
  const Segment segment;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    test::Dice dice(seed);
    RingReader reader(segment.layout(), 0);
    const LargeRingMapping large = segment.prepare_large_ring(0);
    RingWriter writer(segment.layout(), 0, large.ring());
    const int offer_at = seed % 2 ? static_cast<int>(dice.below(1000)) : -1;
    bool moved = false;
    std::deque<std::vector<std::byte>> unread;
    const size_t short_ones = dice.pick({0, 90, 99});
    for (int step = 0; step < 3000; ++step) {
      if (step == offer_at) reader.offer(large.ring());
      auto content = dice.bytes(dice.below((dice.percent(short_ones) ? 56 : writer.longest()) + 1));
      std::byte* room = writer.reserve(content.size());
      ASSERT_TRUE(room || !unread.empty()) << "an empty ring has no room";
      if (room) {
        const size_t lap = lines_for(writer.longest()) * 4;
        for (size_t line = 1; line * kCacheLine <= content.size(); ++line) {
          store<uint64_t>(&content[line * kCacheLine - 8], writer.head() + line + lap + 1);
        }
        copy_bytes(room, content);
        writer.publish(RecordType::bytes, content.size());
        unread.push_back(std::move(content));
      }
      if (room && !dice.one_in(step % 1000 < 500 ? 1 : 50)) continue;
      while (reader.ready()) {
        const auto record = reader.peek();
        ASSERT_TRUE(record);
        if (record->type == RecordType::move) {
          ASSERT_TRUE(moved = reader.follow());
        } else if (record->type != RecordType::skip) {
          ASSERT_FALSE(unread.empty()) << "a record that nobody wrote";
          ASSERT_TRUE(test::same_bytes(record->content, unread.front()));
          unread.pop_front();
        }
        reader.pop(*record);
        if (reader.owes_lines()) reader.hand_back();
      }
      ASSERT_TRUE(unread.empty());
    }
    EXPECT_EQ(moved, offer_at >= 0);
  }
}

TEST(ShmRing, NeitherEndBelievesTheImpossible) {
  const Segment segment;
  Layout& layout = segment.layout();
  RingReader reader(layout, 0);
  LargeRing large;
  RingWriter writer(layout, 0, large);
  layout.rings[0][0].header = 1 | uint64_t{kSmallRingLines * kCacheLine} << 32;
  EXPECT_TRUE(reader.ready());
  EXPECT_FALSE(reader.peek()) << "a record beyond the ring";
  RecordRun run = reader.run(1);
  EXPECT_TRUE(run.peek());
  EXPECT_FALSE(run.holds(kSmallRingLines * kCacheLine)) << "the same in a run";
  layout.controls[0].consumed = 1;
  EXPECT_FALSE(writer.refresh()) << "more consumed than written";
  EXPECT_FALSE(reader.follow()) << "a move that was not offered";
}

TEST(ShmRing, AWriterThatAskedForRoomIsWokenOnce) {
  const Segment segment;
  RingReader reader(segment.layout(), 0);
  LargeRing large;
  RingWriter writer(segment.layout(), 0, large);
  EXPECT_FALSE(reader.hand_back());
  writer.ask_for_room();
  EXPECT_TRUE(reader.hand_back());
  EXPECT_FALSE(reader.hand_back());
}

}  // namespace
}  // namespace netshm::shm
