// Two streams joined back to back, with a consumer that can run out of memory.
#include "prov_efa_like/reliable/stream.hpp"

#include <gtest/gtest.h>

#include "core/base/io_list.hpp"

namespace netshm::net {
namespace {

using Packet = std::vector<std::byte>;

/// One end: a stream, the device under it and the consumer above it.
class StreamEnd final : public Device, public Stream::Consumer {
 public:
  explicit StreamEnd(const Time& clock) : clock_(clock) {
    stream.establish(1, {.largest_datagram = 1000, .window = kMiB}, clock);
  }

  /// Takes what `other` has sent, and runs the timers.
  void step(StreamEnd& other) {
    for (const Packet& packet : std::exchange(other.sent, {})) {
      const auto head = load<PacketHeader>(packet.data());
      const Bytes payload = Bytes(packet).subspan(sizeof head);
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
    gather(burst.parts, sent.emplace_back(size_of(burst.parts)).data());
    return 0;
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
    sender_.stream.write({}, std::vector<std::byte>(1500), SendBuffer::Keeping::copied, false,
                         false);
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
