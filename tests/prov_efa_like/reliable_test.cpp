// The parts of a stream, each alone. tests/simulation has them together.
#include <gtest/gtest.h>

#include "prov_efa_like/reliable/flight.hpp"
#include "prov_efa_like/reliable/send_buffer.hpp"
#include "tests/support/dice.hpp"

namespace netshm::net {
namespace {

using test::Dice;
using test::same_bytes;

TEST(Reassembly, OverlappingPiecesInAnyOrderComeOutAsTheStream) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const auto stream = dice.bytes(50000);
    BufferPool pool;
    Reassembly early;
    for (uint64_t next = 0; next < stream.size();) {
      const uint64_t offset = std::min(next + dice.size_up_to(20000), stream.size() - 1);
      const size_t size = std::min(1 + dice.size_up_to(1500), stream.size() - offset);
      if (offset == next) {
        next += size;
      } else {
        ASSERT_TRUE(early.keep(pool, next, offset, Bytes(stream).subspan(offset, size)));
        ASSERT_TRUE(std::ranges::any_of(early.ranges(), [&](Range range) {
          return range.begin <= offset && offset + size <= range.end;
        }));
      }
      for (Bytes run = early.advance_to(next); !run.empty(); run = early.advance_to(next)) {
        ASSERT_TRUE(same_bytes(run, Bytes(stream).subspan(next, run.size())));
        next += 1 + dice.below(run.size());
      }
      uint64_t floor = next;
      for (const Range range : early.ranges())
        ASSERT_GT(range.begin, std::exchange(floor, range.end));
    }
    EXPECT_EQ(pool.in_use(), 0);
  }
}

TEST(Reassembly, TheNumberOfRangesIsBounded) {
  BufferPool pool;
  Reassembly early;
  for (uint64_t offset = 1; offset < 20000; offset += 2) early.keep(pool, 0, offset, bytes_of('x'));
  EXPECT_EQ(early.ranges().size(), 4096);
}

// A peer that has no room for early bytes takes only these.
TEST(Flight, TheLowestLostBytesGoFirst) {
  Flight flight;
  Time now{1s};
  PacketNumber number = 0;
  const auto lose = [&](Range bytes) {
    flight.reserve(1);
    flight.sent(++number, bytes, now, 0);
    now += 1ms;
    flight.on_ack({.shows_gaps = true, .probed_at = now}, {}, now + 1ms);
  };
  lose({0, 3000});
  flight.next_lost(0)->begin = 1000;
  lose({0, 1000});
  EXPECT_EQ(flight.next_lost(0)->begin, 0);
  EXPECT_EQ(flight.next_lost(1000)->end, 3000);
}

TEST(SendBuffer, ReadsBackWhatWasCopiedOrLeftInPlace) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    BufferPool pool;
    SendBuffer buffer(pool);
    const auto stream = dice.bytes(200 * kKiB);
    auto source = stream;
    uint64_t released = 0;
    while (buffer.end() < stream.size() - 50000) {
      const MutableBytes head(&source[buffer.end()], 1 + dice.size_up_to(100));
      const Bytes body(&*head.end(), 1 + dice.size_up_to(20000));
      using enum SendBuffer::Keeping;
      const auto keeping = dice.pick({copied, copied_later, by_reference});
      buffer.append(head, body, keeping, dice.one_in(4) ? 0 : 100 + dice.below(3000));
      if (keeping == copied_later) buffer.finish_copy();
      if (dice.one_in(2)) buffer.end_packet();
      std::memset(head.data(), 0, head.size() + (keeping == by_reference ? 0 : body.size()));
      if (dice.one_in(8)) {
        buffer.end_zero_copy();
        std::memset(source.data(), 0, buffer.end());
      }
      if (dice.one_in(3))
        buffer.release_before(released += dice.below(buffer.end() - released + 1));

      uint64_t position = released + dice.below(buffer.end() - released + 1);
      for (SendBuffer::Reader reader(buffer, position); position < buffer.end();) {
        if (std::byte* gap = reader.gap()) std::memset(gap, 0, sizeof(PacketHeader));
        const iovec part = reader.next(1 + dice.below(9000));
        ASSERT_TRUE(same_bytes(bytes_at(part.iov_base, part.iov_len),
                               Bytes(stream).subspan(position, part.iov_len)));
        position += part.iov_len;
      }
    }
    buffer.release_before(buffer.end());
    EXPECT_TRUE(buffer.empty());
    EXPECT_EQ(pool.in_use(), 0);
  }
}

TEST(SendBuffer, KeepsCopiesAsPacketsThatLackOnlyTheirHeaders) {
  constexpr size_t kSegment = 1000;
  BufferPool pool;
  SendBuffer buffer(pool);
  const std::vector<std::byte> message(2500);
  for (int i = 0; i < 2; ++i) {
    const uint64_t start = buffer.end();
    buffer.append(Bytes(message).first(24), message, {}, kSegment);
    buffer.end_packet();
    SendBuffer::Reader reader(buffer, start);
    std::byte* next = reader.gap();
    for (const size_t size : {1000, 1000, 524}) {
      ASSERT_TRUE(next && reader.gap() == next);
      const iovec part = reader.next(kSegment);
      EXPECT_EQ(part.iov_base, next + sizeof(PacketHeader));
      EXPECT_EQ(part.iov_len, size);
      next += sizeof(PacketHeader) + size;
    }
  }
}

/// Ten packets of 1,000 bytes, numbered from 1, left at kSent.
class TenInFlight : public testing::Test {
 protected:
  static constexpr Time kSent{1s};
  static constexpr Duration kRoundTrip = 10us;
  static constexpr Duration kReordering = 100us;

  TenInFlight() {
    flight_.reserve(20);
    for (uint64_t i = 0; i < 10; ++i) flight_.sent(i + 1, {i * 1000, i * 1000 + 1000}, kSent, 0);
  }
  Flight::Outcome hear(Acknowledgement ack, Duration after = kRoundTrip) {
    ack.shows_gaps = true;
    return flight_.on_ack(ack, threshold_, kSent + after);
  }
  /// The first packet has arrived, and those from the third to `last`.
  Flight::Outcome hear_of_gap(PacketNumber last) {
    const std::array<Range, 1> numbers = {{{3, last + 1}}};
    return hear({1000, last, numbers});
  }

  LossThreshold threshold_{kReordering, true};
  Flight flight_;
};

TEST_F(TenInFlight, APacketThatThreeHaveOvertakenIsLost) {
  EXPECT_EQ(hear_of_gap(4).lost_packets, 0);
  EXPECT_EQ(hear_of_gap(5).lost_packets, 1);
  EXPECT_EQ(flight_.in_flight(), 5000);
  EXPECT_EQ(flight_.next_lost(1000)->begin, 1000);
  EXPECT_EQ(flight_.next_lost(1000)->end, 2000);
  EXPECT_EQ(flight_.next_lost(5000), nullptr) << "it has turned up after all";
}

TEST_F(TenInFlight, OnAPathThatReordersOnlyTimeLosesAPacket) {
  threshold_.counts_packets = false;
  EXPECT_EQ(hear_of_gap(10).lost_packets, 0);
  EXPECT_TRUE(flight_.loss_deadline() == kSent + kRoundTrip + kReordering);
  EXPECT_EQ(hear({1000}, kRoundTrip + kReordering).lost_packets, 1);
}

TEST_F(TenInFlight, ALostPacketThatArrivesIsRecognisedOnce) {
  ASSERT_EQ(hear_of_gap(10).lost_packets, 1);
  const std::array<Range, 1> numbers = {{{2, 11}}};
  const Flight::Outcome outcome = hear({10000, 10, numbers}, kRoundTrip + 500us);
  EXPECT_EQ(outcome.spurious_losses, 1);
  EXPECT_TRUE(outcome.lateness == 500us);
  EXPECT_EQ(hear({10000, 10, numbers}, 1ms).spurious_losses, 0);
}

TEST_F(TenInFlight, SilenceLosesNothingButTheReplyToALaterProbeDoes) {
  EXPECT_EQ(hear({8000}, 1s).lost_packets, 0);
  EXPECT_EQ(hear({.before = 8000, .probed_at = kSent - 1us}, 1s).lost_packets, 0);
  EXPECT_EQ(hear({.before = 9000, .probed_at = kSent + 1ms}, 1s).lost_packets, 1);
  EXPECT_EQ(flight_.in_flight(), 0);
}

TEST_F(TenInFlight, BytesSentAgainGiveTheTimeOfThePacketThatArrived) {
  ASSERT_EQ(hear_of_gap(10).lost_packets, 1);
  flight_.sent(11, {1000, 2000}, kSent + 20us, 0);
  EXPECT_TRUE(hear({10000, 11}, 30us).echoed.sent == kSent + 20us);
  EXPECT_EQ(flight_.in_flight(), 0);
}

}  // namespace
}  // namespace netshm::net
