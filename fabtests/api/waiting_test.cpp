// Wait objects, call by call.
#include <thread>

#include "fabtests/api/sleeper.hpp"

namespace fabtest {
namespace {

constexpr std::array kBlockingObjects = {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD};

Config waiting_on(fi_wait_obj object, bool enable = true) {
  return {.threading = FI_THREAD_SAFE,
          .cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = object},
          .enable = enable};
}

// Runs `wake` on another thread once `block` has had the time to fall asleep. A call that returns
// only at its timeout was not woken, whatever it returns.
ssize_t woken(const std::function<ssize_t(int)>& block, const std::function<void()>& wake) {
  const std::jthread waker([&] {
    std::this_thread::sleep_for(10ms);
    wake();
  });
  const auto start = Clock::now();
  const ssize_t result = block(patience_ms());
  EXPECT_LT(Clock::now() - start, scaled(kPatience));
  return result;
}

ssize_t timed_out(const std::function<ssize_t(int)>& block) {
  const auto start = Clock::now();
  const ssize_t result = block(20);
  EXPECT_GE(Clock::now() - start, 19ms);
  return result;
}

int try_wait(Domain& domain, std::vector<fid*> objects) {
  return fi_trywait(domain.fabric, objects.data(), static_cast<int>(objects.size()));
}

Fid<fid_eq> open_eq(Domain& domain, fi_wait_obj object, fid_wait* set = nullptr) {
  Fid<fid_eq> eq;
  fi_eq_attr attr{.size = 8, .flags = FI_WRITE, .wait_obj = object, .wait_set = set};
  FI_CHECK(fi_eq_open(domain.fabric, &attr, eq.out(), nullptr));
  return eq;
}

void write_event(fid_eq* eq, uint64_t data) {
  const fi_eq_entry entry{.data = data};
  EXPECT_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof entry, 0), ssize_t{sizeof entry});
}

std::optional<uint64_t> read_event(fid_eq* eq, uint64_t flags = 0) {
  uint32_t event = 0;
  fi_eq_entry entry{};
  const ssize_t result = fi_eq_read(eq, &event, &entry, sizeof entry, flags);
  if (result == -FI_EAGAIN) return std::nullopt;
  EXPECT_EQ(result, ssize_t{sizeof entry});
  EXPECT_EQ(event, uint32_t{FI_NOTIFY});
  return entry.data;
}

TEST(Waiting, ABlockingReadEndsByTimeoutCompletionErrorOrSignal) {
  for (const fi_wait_obj object : kBlockingObjects) {
    run_nodes(1, waiting_on(object), [](Node& node) {
      fi_cq_tagged_entry entry;
      fi_addr_t source = FI_ADDR_NOTAVAIL;
      const auto read = [&](int timeout) {
        return fi_cq_sreadfrom(node.cq, &entry, 1, &source, nullptr, timeout);
      };
      EXPECT_EQ(read(0), -FI_EAGAIN);
      EXPECT_EQ(timed_out(read), -FI_EAGAIN);
      EXPECT_EQ(woken(read, [&] { fi_cq_signal(node.cq); }), -FI_EAGAIN);
      EXPECT_EQ(timed_out(read), -FI_EAGAIN);

      FI_CHECK(receive_tagged(node, {}));
      EXPECT_EQ(woken(read, [&] { FI_POST(fi_tinject(node, nullptr, 0, node.self, 0)); }), 1);
      EXPECT_EQ(source, node.self);
      FI_CHECK(receive_tagged(node, {.context = &entry}));
      EXPECT_EQ(woken(read, [&] { fi_cancel(node.ep.fid(), &entry); }), -FI_EAVAIL);
    });
  }
}

TEST(Waiting, AThresholdGathersCompletions) {
  Config config = waiting_on(FI_WAIT_UNSPEC);
  config.cq.wait_cond = FI_CQ_COND_THRESHOLD;
  run_nodes(1, config, [](Node& node) {
    std::array<fi_cq_tagged_entry, 3> entries;
    const auto* threshold = reinterpret_cast<void*>(entries.size());
    const auto send_one = [&] { FI_POST(fi_tinject(node, nullptr, 0, node.self, 0)); };
    const auto read = [&](int timeout) {
      return fi_cq_sread(node.cq, entries.data(), 3, threshold, timeout);
    };
    for (int i = 0; i < 4; ++i) FI_CHECK(receive_tagged(node, {}));
    send_one();
    send_one();
    EXPECT_EQ(woken(read, send_one), 3);
    send_one();
    wait_until("what there is at the timeout", [&] { return read(5) == 1; });
  });
}

TEST(Waiting, ACounterWaitEndsByTimeoutThresholdOrError) {
  for (const fi_wait_obj object : kBlockingObjects) {
    run_nodes(1, waiting_on(FI_WAIT_NONE, false), [object](Node& node) {
      const Counter& counter = node.bind_counter(FI_RECV, {.wait_obj = object});
      node.connect();
      uint64_t threshold = 1;
      const auto wait = [&](int timeout) { return fi_cntr_wait(counter, threshold, timeout); };
      EXPECT_EQ(timed_out(wait), -FI_ETIMEDOUT);
      FI_CHECK(receive_tagged(node, {}));
      EXPECT_EQ(woken(wait, [&] { FI_POST(fi_tinject(node, nullptr, 0, node.self, 0)); }), 0);
      threshold = 5;
      EXPECT_EQ(woken(wait, [&] { fi_cntr_add(counter, 4); }), 0);
      threshold = 6;
      std::atomic<bool> returned = false;
      const auto wait_once = [&](int timeout) {
        return std::pair(wait(timeout), returned = true).first;
      };
      const auto fail_until_seen = [&] {
        idle_until("the waiter", [&] { return fi_cntr_adderr(counter, 1) == 0 && returned; });
      };
      EXPECT_EQ(woken(wait_once, fail_until_seen), -FI_EAVAIL);
    });
  }
}

TEST(Waiting, AnEventQueueKeepsOrderPeeksAndBlocks) {
  for (const fi_wait_obj object : kBlockingObjects) {
    run_alone([object] {
      Domain domain;
      const Fid<fid_eq> eq = open_eq(domain, object);
      for (const uint64_t data : {1, 2}) write_event(eq, data);
      EXPECT_EQ(read_event(eq, FI_PEEK), 1U);
      uint32_t event = 0;
      fi_eq_entry entry;
      EXPECT_EQ(fi_eq_read(eq, &event, &entry, 1, 0), -FI_ETOOSMALL);
      EXPECT_EQ(read_event(eq), 1U);
      EXPECT_EQ(read_event(eq), 2U);
      EXPECT_EQ(read_event(eq), std::nullopt);
      fi_eq_err_entry error{};
      EXPECT_EQ(fi_eq_readerr(eq, &error, 0), -FI_EAGAIN);

      const auto read = [&](int timeout) {
        return fi_eq_sread(eq, &event, &entry, sizeof entry, timeout, 0);
      };
      EXPECT_EQ(timed_out(read), -FI_EAGAIN);
      EXPECT_EQ(woken(read, [&] { write_event(eq, 3); }), ssize_t{sizeof entry});
      EXPECT_EQ(entry.data, 3U);
    });
  }
}

TEST(Waiting, WithoutAWaitObjectIsRefused) {
  run_nodes(1, {}, [](Node& node) {
    const Counter counter(node.domain, {.wait_obj = FI_WAIT_NONE});
    fi_cq_tagged_entry entry;
    int fd = -1;
    EXPECT_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, -1), -FI_EINVAL);
    EXPECT_EQ(fi_cntr_wait(counter, 1, 1), -FI_ETIMEDOUT);  // tolerated: it polls
    EXPECT_LT(fi_control(node.cq.fid(), FI_GETWAIT, &fd), 0);
    EXPECT_EQ(try_wait(node.domain, {node.cq.fid()}), -FI_EINVAL);
    EXPECT_EQ(try_wait(node.domain, {node.av.fid()}), -FI_EINVAL);
  });
}

// A CQ with an endpoint, a counter and an EQ, each with a descriptor or all in one wait set.
struct Watched {
  explicit Watched(fi_wait_obj kind)
      : set(open_wait_set(*domain)),
        endpoint(domain,
                 {.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = kind, .wait_set = set}}),
        counter(*domain, {.wait_obj = kind, .wait_set = set}),
        eq(open_eq(*domain, kind, set)) {}

  struct Event {
    fid* object;
    std::function<void()> cause;
    std::function<void()> consume;
  };

  std::vector<Event> events() {
    const auto complete = [this] {
      FI_CHECK(receive_tagged(endpoint, {.context = this}));
      fi_cancel(endpoint.ep.fid(), this);
    };
    return {{endpoint.cq.fid(), complete, [this] { endpoint.cq.next(); }},
            {counter.fid(), [this] { fi_cntr_add(counter, 1); }, [this] { counter.value(); }},
            {counter.fid(), [this] { fi_cntr_adderr(counter, 1); }, [this] { counter.errors(); }},
            {eq.fid(), [this] { write_event(eq, 1); }, [this] { read_event(eq); }}};
  }

  std::shared_ptr<Domain> domain = std::make_shared<Domain>();
  Fid<fid_wait> set;
  Endpoint endpoint;
  Counter counter;
  Fid<fid_eq> eq;
};

TEST(Waiting, TrywaitArmsOnlyWhenAllIsQuiet) {
  for (const fi_wait_obj kind : {FI_WAIT_FD, FI_WAIT_SET}) {
    run_alone([kind] {
      Watched all(kind);
      std::vector<fid*> objects = {all.endpoint.cq.fid(), all.counter.fid(), all.eq.fid()};
      if (kind == FI_WAIT_SET) objects = {all.set.fid()};
      for (const Watched::Event& event : all.events()) {
        const int fd = wait_descriptor(kind == FI_WAIT_SET ? all.set.fid() : event.object);
        ASSERT_EQ(try_wait(*all.domain, objects), 0);
        EXPECT_FALSE(readable(fd));
        event.cause();
        EXPECT_TRUE(readable(fd));
        EXPECT_EQ(try_wait(*all.domain, objects), -FI_EAGAIN);
        event.consume();
      }
      fi_wait_obj reported = FI_WAIT_NONE;
      FI_CHECK(fi_control(objects[0], FI_GETWAITOBJ, &reported));
      EXPECT_EQ(reported, FI_WAIT_FD);
    });
  }
}

TEST(Waiting, AWaitSetWakesForEachMember) {
  run_alone([] {
    Watched all(FI_WAIT_SET);
    for (const Watched::Event& event : all.events()) {
      EXPECT_EQ(timed_out([&](int timeout) { return fi_wait(all.set, timeout); }), -FI_ETIMEDOUT);
      event.cause();
      EXPECT_EQ(fi_wait(all.set, patience_ms()), 0);
      event.consume();
    }
    EXPECT_EQ(fi_close(all.set.fid()), -FI_EBUSY);
  });
}

TEST(Waiting, APollSetNamesItsActiveMembers) {
  run_nodes(1, {.enable = false}, [](Node& node) {
    const Counter& counter = node.bind_counter(FI_SEND);
    node.connect();
    Fid<fid_poll> set;
    fi_poll_attr attr{};
    FI_CHECK(fi_poll_open(node.domain, &attr, set.out()));
    for (fid* member : {node.cq.fid(), counter.fid()}) FI_CHECK(fi_poll_add(set, member, 0));
    std::array<void*, 2> ready{};
    EXPECT_EQ(fi_poll(set, ready.data(), 2), 0);

    FI_POST(fi_tinject(node, nullptr, 0, node.self, 0));
    idle_until("the counter", [&] { return fi_poll(set, ready.data(), 2) == 1; });
    EXPECT_EQ(ready[0], &counter);
    FI_CHECK(receive_tagged(node, {}));
    idle_until("the queue", [&] { return fi_poll(set, ready.data(), 2) == 1; });
    EXPECT_EQ(ready[0], &node.cq);
    EXPECT_EQ(fi_poll(set, ready.data(), 2), 1);  // for as long as it is not empty

    EXPECT_EQ(fi_close(set.fid()), -FI_EBUSY);
    for (fid* member : {node.cq.fid(), counter.fid()}) FI_CHECK(fi_poll_del(set, member, 0));
    EXPECT_EQ(fi_poll(set, ready.data(), 2), 0);
  });
}

}  // namespace
}  // namespace fabtest
