// A target with manual progress computes and never calls libfabric. The progress thread serves it.
#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr std::chrono::milliseconds kServiceLimit = 3s;

void served(Node& node, const Bytes& operation) {
  const Completion completion = node.cq.outcome(&operation, kServiceLimit);
  if (completion.err != 0) throw Failure(completion.text);
}

void access_in_every_way(Node& node, Remote remote) {
  // After each pause the target's side is in another state: just served, idle, or long idle.
  for (const auto pause : {0ms, 1ms, 10ms, 300ms}) {
    for (const size_t size : {size_t{8}, kMiB}) {
      std::this_thread::sleep_for(pause);
      const Bytes out = pattern(size + pause.count(), size);
      Bytes back(size);
      post_write(node, node.other, out, remote);
      served(node, out);
      post_read(node, node.other, back, remote);
      served(node, back);
      EXPECT_TRUE(same_bytes(back, out));
      post_increment(node, node.other, back, remote);
      served(node, back);
    }
  }
}

// `last_call` is the target's last use of this endpoint.
void compute_after(const NodeBody& before, const NodeBody& last_call) {
  const Config config{.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}};
  run_pair(config, [&](Node& node) {
    const Region region(node.domain, kMiB);
    const Remote remote = node.exchange(region);
    before(node);
    if (node.first()) {
      node.rank.await("computing", Meanwhile::kDoze);
      access_in_every_way(node, remote);
      node.rank.publish("served");
    } else {
      last_call(node);
      node.rank.publish("computing");
      node.rank.await("served", Meanwhile::kIdle);
    }
  });
}

TEST(AbsentTarget, IsServedWhateverItsLastCallWas) {
  const NodeBody nothing = [](Node&) {};
  const NodeBody timed_out_sleep = [](Node& node) {
    fi_cq_tagged_entry entry;
    EXPECT_EQ(fi_cq_sread(node.cq, &entry, 1, nullptr, 5), -FI_EAGAIN);
  };
  const NodeBody announced_sleep = [](Node& node) {
    fid* queue = node.cq.fid();
    FI_RETRY(fi_trywait(node.domain.fabric, &queue, 1));
  };
  SideBySide cases;
  cases.start("before first contact", [&] { compute_after(nothing, nothing); });
  cases.start("a poll", [&] { compute_after(greet, nothing); });
  cases.start("a sleep", [&] { compute_after(greet, timed_out_sleep); });
  cases.start("fi_trywait, and no sleep", [&] { compute_after(greet, announced_sleep); });
  cases.join();
}

TEST(AbsentTarget, TakesShortMessagesWhileALongOneWaitsForItsReceive) {
  static constexpr int kShortMessages = 200;  // more than a ring holds
  run_pair({}, [](Node& node) {
    greet(node);
    if (!node.first()) {
      node.rank.publish("computing");
      node.rank.await("served", Meanwhile::kIdle);
      node.receive(kMiB, 1);
      return;
    }
    node.rank.await("computing");
    const Bytes waiting(kMiB);
    node.post_send(node.other, waiting, 1);
    doze_for(500ms);  // until the target has no timer left
    const Bytes last(8);
    for (int i = 0; i < kShortMessages; ++i)
      FI_POST(fi_tinject(node, last.data(), last.size(), node.other, 2));
    node.post_send(node.other, last, 2);
    served(node, last);
    node.rank.publish("served");
    node.cq.wait(&waiting);
  });
}

TEST(AbsentTarget, ThatSpinsOnAFlagFindsTheDataBeforeIt) {
  if (kSanitized) GTEST_SKIP() << "the target reads memory that another thread writes";
  constexpr std::array<size_t, 4> kSizes{8, 3000, 12 * kKiB, kMiB};
  const auto ordered = [](fi_info& hints) { hints.tx_attr->msg_order |= FI_ORDER_RMA_WAW; };
  run_pair({.hints = ordered}, [&](Node& node) {
    Region region(node.domain, 8 + kMiB);
    const Remote flag = node.exchange(region);
    const bool in_order = node.info().ep_attr->max_order_waw_size >= kMiB;
    for (uint64_t round = 1; round <= 40; ++round) {
      const Bytes data = pattern(round, in_order ? kSizes[round % kSizes.size()] : 8);
      if (node.first()) {
        post_write(node, node.other, data, {flag.addr + 8, flag.key}, 0);
        FI_POST(fi_inject_write(node.ep, &round, 8, node.other, flag.addr, flag.key));
        served(node, data);
      } else {
        const auto raised = [&] { return std::atomic_ref(region.at<uint64_t>()) == round; };
        idle_until("the flag", raised, kServiceLimit);
        ASSERT_TRUE(same_bytes(std::span(region.bytes).subspan(8, data.size()), data));
      }
      node.rank.barrier(Meanwhile::kIdle);
    }
  });
}

// A thread that inherited both the core and the real-time priority would never run.
TEST(AbsentTarget, IsServedThoughItIsPinnedAndRealTime) {
  const auto take_a_core = [](Rank& rank) {
    if (rank.id() == 0) return;
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    if (CPU_COUNT(&cores) < 2) throw Skip("the initiator needs another core");
    CPU_ZERO(&cores);
    CPU_SET(sched_getcpu(), &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    find_entry({});  // the slow part, before others must yield to it
    const sched_param lowest{.sched_priority = 1};
    if (sched_setscheduler(0, SCHED_FIFO, &lowest) != 0) throw Skip("SCHED_FIFO is not allowed");
  };
  run_ranks(2, [&](Rank& rank) {
    take_a_core(rank);
    Endpoint endpoint;
    const Region region(endpoint.domain, 8);
    if (rank.id() == 1) {
      rank.publish_value("region", region.remote());
      rank.publish("target", endpoint.name());
      const auto deadline = Clock::now() + scaled(kServiceLimit);
      while (!rank.published("served")) ASSERT_LT(Clock::now(), deadline);  // and never yields
      const sched_param ordinary{};
      sched_setscheduler(0, SCHED_OTHER, &ordinary);
      return;
    }
    const fi_addr_t to = endpoint.av.insert(rank.await("target", Meanwhile::kIdle));
    Bytes in(8);
    post_read(endpoint, to, in, rank.await_value<Remote>("region"));
    endpoint.cq.wait(&in);
    rank.publish("served");
  });
}

// Memory that faults until the application's handler has mended it, as under a garbage collector
// or a checkpointer.
class Guarded {
 public:
  Guarded(const Bytes& content, int signal, int protection) {
    size_ = content.size();
    file_ = signal == SIGBUS ? memfd_create("guarded", 0) : -1;  // which is empty until the fault
    const int flags = signal == SIGBUS ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    data_ = static_cast<uint8_t*>(mmap(nullptr, size_, PROT_READ | PROT_WRITE, flags, file_, 0));
    if (signal == SIGSEGV) {
      std::ranges::copy(content, data_.load());
      mprotect(data_, size_, protection);
    }
    std::signal(signal, [](int) {
      ++faults;
      if (file_ < 0 || ftruncate(file_, static_cast<off_t>(size_.load())) != 0) {
        mprotect(data_, size_, PROT_READ | PROT_WRITE);
      }
    });
  }

  static std::span<uint8_t> bytes() { return {data_.load(), size_}; }
  static inline std::atomic<int> faults;

 private:
  static inline std::atomic<uint8_t*> data_;
  static inline std::atomic<size_t> size_;
  static inline std::atomic<int> file_;
};

enum class Touch { kReceive, kSend, kRemoteWrite, kRemoteRead };

void touch_guarded_memory(Touch touch, size_t size, int signal) {
  const bool inwards = touch == Touch::kReceive || touch == Touch::kRemoteWrite;
  const Bytes content = pattern(size, size);
  const auto initiator = [&](Node& node) {
    const auto remote = node.rank.await_value<Remote>("guarded", Meanwhile::kDoze);
    Bytes bytes = inwards ? content : Bytes(size);
    if (touch == Touch::kReceive) post_flagged_send(node, node.other, bytes, 0, FI_MATCH_COMPLETE);
    if (touch == Touch::kSend) node.post_receive(bytes);
    if (touch == Touch::kRemoteWrite) post_write(node, node.other, bytes, remote);
    if (touch == Touch::kRemoteRead) post_read(node, node.other, bytes, remote);
    served(node, bytes);
    EXPECT_TRUE(same_bytes(bytes, content));
    node.rank.publish("served");
  };
  run_pair({.progress = FI_PROGRESS_AUTO}, initiator, [&](Node& node) {
    const Guarded guarded(inwards ? Bytes(size) : content, signal, inwards ? PROT_READ : PROT_NONE);
    uint8_t* data = Guarded::bytes().data();
    Fid<fid_mr> mr;
    FI_CHECK(fi_mr_reg(node.domain, data, size, Region::kAllAccess, 0, 1, 0, mr.out(), nullptr));
    if (touch == Touch::kReceive)
      FI_POST(fi_trecv(node.ep, data, size, nullptr, node.other, 0, 0, data));
    if (touch == Touch::kSend) FI_POST(fi_tsend(node.ep, data, size, nullptr, node.other, 0, data));
    const bool by_address = (node.info().domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
    node.rank.publish_value(
        "guarded", Remote{by_address ? reinterpret_cast<uint64_t>(data) : 0, fi_mr_key(mr)});
    node.rank.await("served", Meanwhile::kIdle);
    if (touch == Touch::kReceive || touch == Touch::kSend) node.cq.wait(data);
    mr.close();
    EXPECT_GT(Guarded::faults, 0);
    EXPECT_TRUE(same_bytes(Guarded::bytes(), content));
  });
}

TEST(AbsentTarget, HasItsFaultHandlerRunOnTheProgressThread) {
  SideBySide cases;
  for (const size_t size : {size_t{100}, 12 * kKiB, kMiB}) {
    const auto start = [&](const std::string& name, Touch touch, int signal) {
      cases.start(name + numbered(" of", size), [&] { touch_guarded_memory(touch, size, signal); });
    };
    start("a receive", Touch::kReceive, SIGSEGV);
    start("a receive into a file", Touch::kReceive, SIGBUS);
    start("a send", Touch::kSend, SIGSEGV);
    start("a remote write", Touch::kRemoteWrite, SIGSEGV);
    start("a remote read", Touch::kRemoteRead, SIGSEGV);
  }
  cases.join();
}

// As under a debugger: the thread holds its endpoint's lock all the while.
TEST(AbsentTarget, ThatIsStuckInACallHasItsOtherEndpointsServed) {
  if (kSanitized) GTEST_SKIP() << "the handler allocates";
  const auto initiator = [](Node& node) {
    const auto remote = node.rank.await_value<Remote>("stuck", Meanwhile::kDoze);
    Bytes in(8);
    post_read(node, node.other, in, remote);
    served(node, in);
    node.rank.publish("served");
  };
  run_pair({}, initiator, [](Node& node) {
    const Region region(node.domain, 8);
    Endpoint stuck;
    const fi_addr_t self = stuck.av.insert(stuck.name());
    stuck.send(self, {});
    void* page = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    static std::function<void()> handler = [&] {
      EXPECT_NE(dump_of_this_process().find("stuck"), std::string::npos);
      node.rank.publish_value("stuck", region.remote());
      node.rank.await("served", Meanwhile::kIdle);
      mprotect(page, 4096, PROT_READ);
    };
    std::signal(SIGSEGV, [](int) { handler(); });
    FI_POST(fi_tinject(stuck, page, 100, self, 0));
  });
}

}  // namespace
}  // namespace fabtest
