// Signals and pthread_cancel.
#include <pthread.h>
#include <sys/syscall.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "fabtests/api/sleeper.hpp"

namespace fabtest {
namespace {

using Block = std::function<ssize_t(int timeout_ms)>;

// An endpoint, and one object of every kind that has a blocking call.
struct Blockers {
  explicit Blockers(fi_wait_obj kind)
      : endpoint(
            {.threading = FI_THREAD_SAFE, .cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = kind}}),
        counter(endpoint.domain, {.wait_obj = kind}) {
    fi_eq_attr eq_attr{.wait_obj = kind};
    fi_wait_attr set_attr{.wait_obj = kind};
    FI_CHECK(fi_eq_open(endpoint.domain.fabric, &eq_attr, eq.out(), nullptr));
    FI_CHECK(fi_wait_open(endpoint.domain.fabric, &set_attr, set.out()));
  }

  Endpoint endpoint;
  const fi_addr_t self = endpoint.av.insert(endpoint.name());
  Counter counter;
  Fid<fid_eq> eq;
  Fid<fid_wait> set;

  const Block read_cq = [this](int timeout) {
    fi_cq_tagged_entry entry;
    return fi_cq_sread(endpoint.cq, &entry, 1, nullptr, timeout);
  };
  const Block read_eq = [this](int timeout) {
    uint32_t event = 0;
    fi_eq_entry entry;
    return fi_eq_sread(eq, &event, &entry, sizeof entry, timeout, 0);
  };
  const Block await_count = [this](int timeout) { return fi_cntr_wait(counter, 1, timeout); };
  const Block await_set = [this](int timeout) { return fi_wait(set, timeout); };
};

// A thread inside a blocking call that has no timeout.
class Blocked {
 public:
  explicit Blocked(const Block& block)
      : thread_([this, &block] {
          const std::shared_ptr<void> at_end(nullptr, [this](void*) { ended_ = true; });
          id_ = gettid();
          result_ = block(-1);
        }) {
    idle_until("the thread", [this] { return id_ != 0; });
    std::this_thread::sleep_for(2ms);
  }

  // Once the thread has slept in the call, the call can miss no signal.
  void await_sleep() const {
    idle_until("the thread to sleep", [this] {
      long call = -1;
      std::ifstream("/proc/self/task/" + std::to_string(id_) + "/syscall") >> call;
      return call == SYS_ppoll;
    });
  }

  bool ended() const { return ended_; }
  void signal() { pthread_kill(thread_.native_handle(), SIGUSR1); }
  void cancel() { pthread_cancel(thread_.native_handle()); }

  // Nothing if it was cancelled.
  std::optional<ssize_t> result() {
    idle_until("the blocking call to end", [this] { return ended(); });
    thread_.join();
    return result_;
  }

  // A signal that comes before the call has begun to wait ends nothing, so it is repeated.
  std::optional<ssize_t> interrupt() {
    for (int tries = 0; tries < 1000 && !ended(); ++tries) {
      signal();
      std::this_thread::sleep_for(1ms);
    }
    return result();
  }

 private:
  std::atomic<pid_t> id_ = 0;
  std::atomic<bool> ended_ = false;
  std::optional<ssize_t> result_;
  std::thread thread_;
};

std::atomic<int> signals_handled = 0;

void handle_the_signal() {
  struct sigaction action {};
  action.sa_handler = [](int) { ++signals_handled; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGUSR1, &action, nullptr);
}

TEST(Interruption, ASignalEndsABlockingReadInItsOwnThreadAlone) {
  for (const fi_wait_obj kind : {FI_WAIT_UNSPEC, FI_WAIT_YIELD}) {
    run_alone([kind] {
      handle_the_signal();
      const Blockers all(kind);
      for (const Block* block : {&all.read_cq, &all.read_eq}) {
        Blocked first(*block);
        Blocked second(*block);  // it sleeps in another way, behind the first
        EXPECT_EQ(second.interrupt(), -FI_EAGAIN);
        EXPECT_FALSE(first.ended());
        EXPECT_EQ(first.interrupt(), -FI_EAGAIN);
      }
    });
  }
}

TEST(Interruption, OneSignalIsEnoughWhileTrafficKeepsWakingTheReader) {
  run_alone([] {
    handle_the_signal();
    Blockers all(FI_WAIT_UNSPEC);
    Region region(all.endpoint.domain, 64 << 10);
    Endpoint writer;
    const fi_addr_t to = writer.av.insert(all.endpoint.name());
    Bytes bytes(region.bytes.size());
    const auto write = [&] {
      FI_CHECK(write_remote(writer, {.bytes = bytes, .peer = to, .remote = region.remote()}));
      idle_until("the write", [&] { return writer.cq.poll().has_value(); });
    };
    for (int round = 0; round < 5; ++round) {
      Blocked reader(all.read_cq);
      reader.await_sleep();  // the progress thread would serve the writes without it
      for (int i = 0; i < 20; ++i) write();
      reader.signal();
      idle_until("the reader", [&] { return reader.ended() || (write(), progress(), false); });
      EXPECT_EQ(reader.result(), -FI_EAGAIN);
    }
  });
}

TEST(Interruption, ACounterWaitGoesOnAfterTheHandler) {
  run_alone([] {
    handle_the_signal();
    const Blockers all(FI_WAIT_UNSPEC);
    Blocked waiter(all.await_count);
    waiter.signal();
    idle_until("the handler", [] { return signals_handled == 1; });
    FI_CHECK(fi_cntr_add(all.counter, 1));
    EXPECT_EQ(waiter.result(), 0);
  });
}

// Not among the threaded tests: ThreadSanitizer sees no lock that a thread takes once it has been
// cancelled inside a system call.
TEST(Cancellation, EveryBlockingCallCanBeCancelledAndItsObjectLivesOn) {
  for (const fi_wait_obj kind : {FI_WAIT_UNSPEC, FI_WAIT_YIELD}) {
    run_alone([kind] {
      Blockers all(kind);
      for (const Block* block : {&all.read_cq, &all.read_eq, &all.await_count, &all.await_set}) {
        Blocked first(*block);
        Blocked second(*block);
        Blocked third(*block);
        for (Blocked* each : {&second, &first, &third}) {
          each->cancel();
          EXPECT_EQ(each->result(), std::nullopt);
        }
      }
      Blocked cancelled(all.read_cq);
      Blocked survivor(all.read_cq);
      cancelled.cancel();
      cancelled.result();
      FI_CHECK(receive_tagged(all.endpoint, {}));
      while (fi_tinject(all.endpoint, nullptr, 0, all.self, 0) == -FI_EAGAIN) sched_yield();
      EXPECT_EQ(survivor.result(), 1);
    });
  }
}

TEST(Cancellation, TheProgressThreadTakesOverFromACancelledSleeper) {
  run_alone([] {
    Endpoint target({.threading = FI_THREAD_SAFE,
                     .cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC}});
    const Region region(target.domain, 8);
    Endpoint initiator;
    const fi_addr_t to = initiator.av.insert(target.name());
    const auto write_once = [&] {
      Bytes bytes(8);
      FI_CHECK(write_remote(initiator, {.bytes = bytes, .peer = to, .remote = region.remote()}));
      fi_cq_tagged_entry entry;
      idle_until("the write", [&] { return fi_cq_read(initiator.cq, &entry, 1) == 1; });
    };
    const Block read_cq = [&](int timeout) {
      fi_cq_tagged_entry entry;
      return fi_cq_sread(target.cq, &entry, 1, nullptr, timeout);
    };
    Blocked sleeper(read_cq);
    for (int n = 0; n < 20; ++n) write_once();
    std::this_thread::sleep_for(300ms);  // until the target's timers have run out
    write_once();
    std::this_thread::sleep_for(120ms);
    sleeper.cancel();
    sleeper.result();
    write_once();
  });
}

// From fi_fabric to the last fi_close, with first contact, every protocol, and a refusal's log
// line.
void use_everything(const fi_info& entry) {
  const Config config{.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}};
  Endpoint sender(std::make_shared<Domain>(Info(fi_dupinfo(&entry))), config);
  Endpoint receiver(std::make_shared<Domain>(Info(fi_dupinfo(&entry))), config);
  const fi_addr_t to = sender.av.insert(receiver.name());
  for (const size_t size : kProtocolSizes) {
    fid* sleeper = receiver.cq.fid();
    fi_trywait(receiver.domain.fabric, &sleeper, 1);  // so that the sender rings
    Bytes message = pattern(1, size);
    sender.post_send(to, message);
    EXPECT_TRUE(holds_pattern(receiver.receive(size), 1));
    sender.cq.drain(1);
    const Region region(receiver.domain, size);
    for (const auto operation : {write_remote, read_remote}) {
      FI_CHECK(operation(sender, {.bytes = message, .peer = to, .remote = region.remote()}));
      sender.cq.drain(1);
    }
    fetch_add(sender, to, region.remote(), 1);
  }
  EXPECT_EQ(fi_tinject(sender, nullptr, 0, to + 1, 0), -FI_EINVAL);
}

TEST(Interruption, NoOtherCallIsACancellationPoint) {
  run_alone([] {
    setenv("FI_LOG_LEVEL", "warn", 1);
    const Info entry = find_entry({});  // libfabric's own part of this has cancellation points
    bool finished = false;
    std::thread([&] {
      pthread_cancel(pthread_self());
      use_everything(*entry);
      finished = true;
      pthread_testcancel();
      ADD_FAILURE() << "the request to cancel was lost";
    }).join();
    EXPECT_TRUE(finished);
  });
}

}  // namespace
}  // namespace fabtest
