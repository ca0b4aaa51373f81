// Two streams joined back to back, with a consumer that can run out of memory, and a device that
// can borrow what it sends.
#include "prov_efa_like/reliable/stream.hpp"

#include <gtest/gtest.h>

namespace netshm::net {
namespace {

struct Packet {
  std::vector<std::byte> bytes;
  std::vector<Bytes> borrowed;  // the rest of it
  uint64_t loan_begin = 0;

  size_t borrowed_size() const {
    size_t size = 0;
    for (const Bytes part : borrowed) size += part.size();
    return size;
  }
  void read_borrowed() {
    for (const Bytes part : std::exchange(borrowed, {}))
      std::ranges::copy(part, std::back_inserter(bytes));
  }
};

/// One end: a stream, the device under it and the consumer above it.
class StreamEnd final : public Device, public Stream::Consumer {
 public:
  explicit StreamEnd(const Time& clock, bool borrows = false) : clock_(clock) {
    traits_.borrows = borrows;
    stream.establish(1, {.largest_datagram = 1000, .window = kMiB}, clock);
  }

  /// Takes what `other` has sent, and runs the timers.
  void step(StreamEnd& other) {
    for (Packet& packet : std::exchange(other.sent, {})) {
      packet.read_borrowed();
      const auto head = load<PacketHeader>(packet.bytes.data());
      const Bytes payload = Bytes(packet.bytes).subspan(sizeof head);
      if (stream.on_header(head, payload, {clock_})) stream.transmit(clock_);
      if (head.type == PacketType::data) stream.first().on_data(head, payload, *this, {clock_});
    }
    if (clock_ >= stream.deadline()) health = stream.on_timer(clock_, *this);
  }

  std::vector<Packet> sent;
  std::vector<std::byte> consumed;
  size_t room = SIZE_MAX;  // of the consumer
  Stream::Health health = Stream::Health::fine;

 private:
  Device& with_traits() {
    traits_ = {.sizes = {1000}, .burst_bytes = 1000, .receive_window = kMiB};
    return *this;
  }
  size_t consume(Bytes bytes) override {
    const size_t taken = std::min(room, bytes.size());
    room -= taken;
    std::ranges::copy(bytes.first(taken), std::back_inserter(consumed));
    return taken;
  }
  int send(const Burst& burst) noexcept override {
    Packet& packet = sent.emplace_back();
    for (const iovec& part : burst.parts) {
      packet.borrowed.push_back(bytes_at(part.iov_base, part.iov_len));
      if (!burst.loan.stream || packet.bytes.empty()) packet.read_borrowed();
    }
    packet.loan_begin = burst.loan.end - packet.borrowed_size();
    return 0;
  }
  void release(Loan loan) noexcept override {
    for (Packet& packet : sent) {
      if (packet.loan_begin < loan.end) packet.read_borrowed();
    }
  }
  Time now() const override { return clock_; }
  bool same_host(const Address& /*one*/, const Address& /*other*/) const override { return true; }
  std::span<const Arrival> receive() override { return {}; }
  int fd() const override { return -1; }

  const Time& clock_;
  DeviceState state_{with_traits(), 1s};

 public:
  const Route route{address_};
  Stream stream{state_, route};
};

/// The second of two packets came first and is acknowledged, and the consumer has no room for it.
class StalledConsumer : public testing::Test {
 protected:
  StalledConsumer() {
    sender_.stream.write({}, std::vector<std::byte>(1500), {});
    sender_.stream.transmit(now_);
    std::swap(sender_.sent.at(0), sender_.sent.at(1));
    receiver_.room = 1200;
    run_for(20ms);
  }

  void run_for(Duration time, bool acks_are_lost = false) {
    for (const Time end = now_ + time; now_ < end && !given_up(); now_ += 50us) {
      receiver_.step(sender_);
      if (acks_are_lost) receiver_.sent.clear();
      sender_.step(receiver_);
    }
  }
  bool given_up() const { return sender_.health >= Stream::Health::dead; }

  Time now_{1h};
  StreamEnd sender_{now_};
  StreamEnd receiver_{now_};
};

TEST_F(StalledConsumer, TheSenderLearnsOfItsRecoveryThoughThatAckIsLost) {
  ASSERT_EQ(sender_.stream.acked(), 1200);
  receiver_.room = SIZE_MAX;
  run_for(100ms, true);
  run_for(200ms);
  EXPECT_TRUE(sender_.stream.flushed());
}

TEST_F(StalledConsumer, TheSenderGivesUpInTimeIfItNeverRecovers) {
  run_for(1500ms);
  EXPECT_EQ(sender_.health, Stream::Health::stuck);
}

/// The sender's device holds three packets, whose payloads are still in the application's buffer.
class BorrowingDevice : public testing::Test {
 protected:
  BorrowingDevice() {
    sender_.stream.write({}, buffer_, {.zero_copy = true});
    sender_.stream.transmit(now_);
  }

  size_t borrowed() const {
    size_t size = 0;
    for (const Packet& packet : sender_.sent) size += packet.borrowed_size();
    return size;
  }

  Time now_{1h};
  const std::vector<std::byte> message_{2500, std::byte{1}};
  std::vector<std::byte> buffer_ = message_;
  StreamEnd sender_{now_, true};
  StreamEnd receiver_{now_};
};

TEST_F(BorrowingDevice, LetsGoOfABufferThatTheApplicationTakesBack) {
  ASSERT_EQ(borrowed(), buffer_.size());
  sender_.stream.end_zero_copy();
  std::ranges::fill(buffer_, std::byte{2});
  receiver_.step(sender_);
  EXPECT_EQ(receiver_.consumed, message_);
}

TEST_F(BorrowingDevice, LetsGoOfAStreamThatIsGivenUp) {
  sender_.stream.end_loans();
  EXPECT_EQ(borrowed(), 0);
}

TEST_F(BorrowingDevice, LetsGoOfJustTheBytesWhoseOtherCopyIsAcknowledged) {
  const std::vector<Packet> stuck = sender_.sent;
  sender_.sent.resize(1);
  receiver_.step(sender_);
  receiver_.stream.flush_acks();
  sender_.sent = stuck;
  sender_.step(receiver_);
  ASSERT_GT(sender_.stream.acked(), 0);
  EXPECT_EQ(borrowed(), buffer_.size() - sender_.stream.acked());
}

TEST(DatagramSize, IsNotShrunkSoonerBecauseTheDeviceWasFull) {
  const Device::Traits traits{.sizes = {1000, 500}, .burst_bytes = 8000, .burst_datagrams = 8};
  DatagramSize size(traits, 1000, 50);
  const size_t burst = size.burst();
  for (int i = 0; i < 20; ++i) size.on_full({});
  size.on_refused(burst, {});
  EXPECT_EQ(size.burst(), burst);
  size.on_refused(burst, {});
  EXPECT_EQ(size.burst(), burst / 2);
}

}  // namespace
}  // namespace netshm::net
