#include <gtest/gtest.h>
#include <sys/mman.h>

#include <filesystem>

#include "core/os/memory_map.hpp"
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

/// Bytes whose reader is stopped at the last page, for as long as `meanwhile` runs.
class StoppingBytes {
 public:
  StoppingBytes(size_t size, std::function<void()> meanwhile)
      : size_(size), meanwhile_(std::move(meanwhile)) {
    current = this;
    struct sigaction action {};
    action.sa_handler = [](int) {
      current->meanwhile_();
      mprotect(current->last_page(), current->page_, PROT_READ);
    };
    sigaction(SIGSEGV, &action, &previous_);
    mprotect(last_page(), page_, PROT_NONE);
  }
  ~StoppingBytes() { sigaction(SIGSEGV, &previous_, nullptr); }

  Bytes bytes() const { return {last_page() + 1 - size_, size_}; }

 private:
  std::byte* last_page() const { return static_cast<std::byte*>(memory_.data()) + kMiB - page_; }

  static inline StoppingBytes* current = nullptr;
  const size_t page_ = getpagesize();
  const size_t size_;
  const std::function<void()> meanwhile_;
  const Mapping memory_{make_sealed_file("test", kMiB), kMiB};
  struct sigaction previous_ {};
};

class ShmLink : public testing::Test {
 protected:
  Rig::Handler note_errors() {
    return [this](const Completion& /*entry*/, const Failure* failure) {
      errors_.push_back(failure ? failure->error : 0);
    };
  }

  /// With enough `messages`, the reader polls the ring, and the writer does not signal.
  static void warm_up(Neighbour& writer, Neighbour& reader, fi_addr_t to, int messages) {
    for (int round = 0; round < 4 + messages; ++round) {
      if (round == 0 || round >= 4) writer.send(to, {}, 0);
      reader.progress();
      writer.progress();
    }
  }

  /// As fi_tsend does it, which has a fast path for some messages.
  static void send(Neighbour& writer, fi_addr_t to, Bytes bytes, bool tries_fast_path) {
    const Frame frame{.kind = Kind::tagged, .length = static_cast<uint32_t>(bytes.size())};
    if (tries_fast_path && writer.ctx.send_short(to, frame, bytes.data(), {})) return;
    ASSERT_EQ(writer.send(to, bytes, 0), 0);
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
    woken = await_readable(sleeper.transport.wait_fds().front(), kAtOnce);
  };
  stopped.send(0, {}, 0);
  before_next_sendto = {};
  EXPECT_TRUE(woken);
}

// One size for each kind of record: in a line, in the ring, in the pool, and several of those.
constexpr size_t kRecordSizes[] = {8, 200, 3000, 20'000};

TEST_F(ShmLink, ASendFailsIfItsWriterIsGivenUpInTheMiddleOfIt) {
  fi_addr_t next = 0;
  for (const size_t size : kRecordSizes) {
    for (const bool fast : {true, false}) {
      for (const int earlier : {0, 20}) {
        SCOPED_TRACE(text("{} bytes, fast path: {}, after {} messages", size, fast, earlier));
        const fi_addr_t writer_address = next++;
        const fi_addr_t reader_address = next++;
        Neighbour writer(bench_, note_errors());
        Neighbour reader(bench_);
        warm_up(writer, reader, reader_address, earlier);
        errors_.clear();
        const StoppingBytes message(size, [&] {
          const Lock::Guard guard(reader.ctx.lock());
          Session* session = reader.ctx.peers().resolve(writer_address)->route;
          insist(session != nullptr, "the reader has no route");
          session->channel().abort(FI_ETIMEDOUT, "it is stopped");
          reader.ctx.poll();
        });
        reader.send(writer_address, {}, 0);  // so that it has that route
        send(writer, reader_address, message.bytes(), fast);
        writer.progress();
        EXPECT_EQ(errors_, std::vector{FI_ECONNABORTED});
      }
    }
  }
}

TEST_F(ShmLink, ASendFailsIfItsReaderHasClosedUnheard) {
  fi_addr_t reader_address = 0;
  for (const size_t size : kRecordSizes) {
    for (const bool fast : {true, false}) {
      SCOPED_TRACE(text("{} bytes, fast path: {}", size, fast));
      std::optional<Neighbour> reader(bench_);
      Neighbour writer(bench_, note_errors());
      warm_up(writer, *reader, reader_address, 20);
      errors_.clear();
      reader.reset();
      const std::vector<std::byte> message(size);
      send(writer, reader_address, message, fast);
      writer.progress();
      EXPECT_EQ(errors_, std::vector{FI_ECONNRESET});
      reader_address += 2;
    }
  }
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
  const auto threads = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  const auto without_search = threads();
  target.hear();
  for (const Time end = Clock::now() + 5s; threads() > without_search && Clock::now() < end;) {
  }
  target.hear();
  for (int i = 0; i < 1100; ++i) write();  // so many that it asks again
  initiator.hear();
  target.hear();
  write();
  EXPECT_EQ(initiator.ctx.statistics().shm.mapped_accesses, 1);
}

}  // namespace
}  // namespace netshm::test
