#include <gtest/gtest.h>

#include "core/memory_map.hpp"
#include "tests/support/neighbour.hpp"

namespace {
std::function<void()> before_next_sendto;
}

extern "C" decltype(sendto) __real_sendto;
extern "C" ssize_t __wrap_sendto(int fd, const void* bytes, size_t size, int flags,
                                 const sockaddr* to, socklen_t to_size) {
  if (before_next_sendto) std::exchange(before_next_sendto, {})();
  return __real_sendto(fd, bytes, size, flags, to, to_size);
}

namespace netshm::test {
namespace {

class ShmLink : public testing::Test {
 protected:
  Rig::Handler note_errors() {
    return [this](const Completion& /*entry*/, const Failure* failure) {
      errors_.push_back(failure ? failure->error : 0);
    };
  }

  shm::NameFormat format_;
  Bench bench_{format_};
  std::vector<int> errors_;
};

TEST_F(ShmLink, TwoWhoCallEachOtherBeforeEitherHasAnsweredShareOne) {
  Neighbour first(bench_);
  Neighbour second(bench_);
  ASSERT_EQ(first.send(1, {}, 7), 0);
  ASSERT_EQ(second.send(0, {}, 7), 0);
  for (int round = 0; round < 8; ++round) {
    first.progress();
    second.progress();
  }
  for (const Neighbour* each : {&first, &second}) {
    const netshm_stats stats = each->ctx.statistics();
    EXPECT_EQ(stats.unexpected_messages, 1);
    EXPECT_EQ(stats.shm.peers, 1);
  }
}

TEST_F(ShmLink, APeerThatLeavesAtAnyStepOfTheHandshakeIsNoShortage) {
  for (int steps = 0; steps < 3; ++steps) {
    SCOPED_TRACE(steps);
    Neighbour caller(bench_, note_errors());
    const std::vector<std::byte> message(kMiB);
    {
      Neighbour listener(bench_);
      ASSERT_EQ(caller.send(2 * steps + 1, message, 7), 0);
      for (int step = 0; step < steps; ++step) (step % 2 == 0 ? listener : caller).hear();
    }
    caller.progress();
    EXPECT_EQ(std::exchange(errors_, {}), std::vector{FI_ECONNRESET});
  }
}

TEST_F(ShmLink, AMalformedWelcomeIsNoShortage) {
  Neighbour caller(bench_, note_errors());
  const Address name = shm::NameFormat::name_for({});
  bench_.insert(name);
  const Descriptor listener = unix_socket::listen_at(shm::listener_name({name}), SOCK_SEQPACKET);
  const shm::Segment segment;
  const Descriptor no_segment = make_sealed_file("test", kKiB);
  for (const auto& [ring, file] : {std::pair{shm::kRings, &segment.file()}, {0, &no_segment}}) {
    ASSERT_EQ(caller.send(1, {}, 7), 0);
    const Descriptor socket = unix_socket::accept_from(listener);
    const shm::ControlMessage welcome{.type = shm::ControlMessage::Type::welcome,
                                      .ring = static_cast<uint32_t>(ring)};
    ASSERT_EQ(shm::send_control(socket, welcome, file), 0);
    caller.progress();
    EXPECT_EQ(std::exchange(errors_, {}), std::vector{FI_EIO});
  }
}

TEST_F(ShmLink, AWriterThatIsStoppedAtTheDoorbellKeepsNoOtherFromRinging) {
  Neighbour sleeper(bench_);
  Neighbour stopped(bench_);
  Neighbour other(bench_);
  for (Neighbour* writer : {&stopped, &other}) {
    writer->send(0, {}, 0);
    for (int round = 0; round < 4; ++round) {
      sleeper.progress();
      writer->progress();
    }
  }
  ASSERT_NE(sleeper.ctx.arm(false), kAtOnce);
  bool woken = false;
  before_next_sendto = [&] {
    other.send(0, {}, 0);
    woken = await_readable(sleeper.transport.wait_fd(), kAtOnce);
  };
  stopped.send(0, {}, 0);
  before_next_sendto = {};
  EXPECT_TRUE(woken);
}

TEST_F(ShmLink, ARepeatedRequestLeavesItsWindowOpen) {
  Neighbour initiator(bench_);
  Neighbour target(bench_);
  const Descriptor file = make_sealed_file("test", kKiB);
  const Mapping memory(file, kKiB);
  const auto region = bench_.expose({static_cast<std::byte*>(memory.data()), kKiB}, 7);
  uint64_t word = 0;
  const auto write = [&] {
    const iovec part{&word, sizeof word};
    const fi_rma_iov range{0, sizeof word, 7};
    initiator.ctx.submit(
        {.kind = Kind::write, .address = 1, .data = {&part, 1}, .remote = {&range, 1}});
    target.ctx.progress();
    initiator.ctx.progress();
  };
  initiator.send(1, {}, 0);
  for (Neighbour* each : {&target, &initiator, &target, &initiator}) each->progress();
  write();
  target.hear();
  for (int i = 0; i < 1100; ++i) write();  // so many that it asks again
  initiator.hear();
  target.hear();
  write();
  EXPECT_EQ(initiator.ctx.statistics().shm.mapped_accesses, 1);
}

}  // namespace
}  // namespace netshm::test
