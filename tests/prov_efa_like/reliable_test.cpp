// The parts of a stream, each alone. tests/simulation has them together.
#include <gtest/gtest.h>

#include "prov_efa_like/reliable/flight.hpp"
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
        early.keep(pool, next, offset, Bytes(stream).subspan(offset, size));
        ASSERT_TRUE(Acknowledgement({.ranges = early.ranges()}).covers({offset, offset + size}));
      }
      for (Bytes run = early.advance_to(next); !run.empty(); run = early.advance_to(next)) {
        ASSERT_TRUE(same_bytes(run, Bytes(stream).subspan(next, run.size())));
        next += 1 + dice.below(run.size());
      }
      uint64_t floor = next;
      for (const Range range : early.ranges())
        ASSERT_GT(range.begin, std::exchange(floor, range.end));
    }
    EXPECT_EQ(pool.lent(), 0);
  }
}

TEST(Reassembly, TheNumberOfRangesIsBounded) {
  BufferPool pool;
  Reassembly early;
  for (uint64_t offset = 1; offset < 10000; offset += 2) early.keep(pool, 0, offset, bytes_of('x'));
  EXPECT_EQ(early.ranges().size(), 1024);
}

TEST(SendBuffer, ReadsBackWhatWasCopiedOrBorrowed) {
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
      const MutableBytes copied(&*head.end(), dice.size_up_to(20000));
      const Bytes borrowed(&*copied.end(), dice.one_in(2) ? dice.size_up_to(20000) : 0);
      buffer.append(head, copied, borrowed);
      std::memset(head.data(), 0, head.size() + copied.size());
      if (dice.one_in(8)) {
        buffer.return_loans();
        std::memset(source.data(), 0, buffer.end());
      }
      if (dice.one_in(3))
        buffer.release_before(released += dice.below(buffer.end() - released + 1));

      uint64_t position = released + dice.below(buffer.end() - released + 1);
      for (SendBuffer::Reader reader(buffer, position); position < buffer.end();) {
        const iovec part = reader.next(1 + dice.below(9000));
        ASSERT_TRUE(same_bytes(bytes_at(part.iov_base, part.iov_len),
                               Bytes(stream).subspan(position, part.iov_len)));
        position += part.iov_len;
      }
    }
    buffer.release_before(buffer.end());
    EXPECT_TRUE(buffer.empty());
    EXPECT_EQ(pool.lent(), 0);
  }
}

/// Ten packets of 1,000 bytes left at kSent.
class TenInFlight : public testing::Test {
 protected:
  static constexpr Time kSent{1s};
  static constexpr Duration kLossDelay = 100us;

  TenInFlight() {
    flight_.reserve(20);
    for (uint64_t start = 0; start < 10000; start += 1000)
      flight_.sent({start, start + 1000}, kSent, false);
  }
  Flight::Outcome hear(const Acknowledgement& ack, Duration after = 10us) {
    return flight_.on_ack(ack, kSent + after, kLossDelay);
  }

  BufferPool pool_;
  Flight flight_{pool_};
};

TEST_F(TenInFlight, APacketThatThreeHaveOvertakenIsLost) {
  std::array<Range, 1> ranges = {{{2000, 4000}}};
  EXPECT_EQ(hear({1000, ranges}).lost_packets, 0);
  ranges[0].end = 5000;
  EXPECT_EQ(hear({1000, ranges}).lost_packets, 1);
  EXPECT_EQ(flight_.in_flight(), 5000);
  EXPECT_EQ(flight_.next_lost(1000)->begin, 1000);
  EXPECT_EQ(flight_.next_lost(1000)->end, 2000);
  EXPECT_EQ(flight_.next_lost(5000), nullptr) << "it has turned up after all";
}

TEST_F(TenInFlight, APacketThatOneHasOvertakenIsLostAfterARoundTrip) {
  const std::array<Range, 1> ranges = {{{1000, 2000}}};
  EXPECT_EQ(hear({0, ranges}).lost_packets, 0);
  EXPECT_TRUE(flight_.loss_deadline() == kSent + kLossDelay);
  EXPECT_EQ(hear({}, kLossDelay).lost_packets, 1);
}

TEST_F(TenInFlight, SilenceLosesNothingButTheReplyToALaterProbeDoes) {
  EXPECT_EQ(hear({8000}, 1s).lost_packets, 0);
  EXPECT_EQ(hear({.before = 8000, .probed_at = kSent - 1us}, 1s).lost_packets, 0);
  EXPECT_EQ(hear({.before = 8000, .horizon = 9000, .probed_at = kSent + 1us}, 1s).lost_packets, 1);
  EXPECT_EQ(flight_.in_flight(), 1000);
}

TEST_F(TenInFlight, APacketSentAgainGivesNoRoundTripTime) {
  EXPECT_TRUE(hear({.before = 9000, .probed_at = kSent + 1us}).newest_acked == kSent);
  flight_.sent({9000, 10000}, kSent + 20us, true);
  EXPECT_TRUE(hear({10000}, 30us).newest_acked == Time{});
  EXPECT_EQ(flight_.in_flight(), 0);
}

}  // namespace
}  // namespace netshm::net
