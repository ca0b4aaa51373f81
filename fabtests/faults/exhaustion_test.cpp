// A whole session, from fi_getinfo to the last fi_close, is run again and again while its first
// allocation fails, then its second, and so on; likewise for descriptors and threads. Any call may
// give an error, but whatever was accepted completes, and nothing is left afterwards.
//
// This is a program of its own because it replaces operator new.
#include <sys/resource.h>
#include <sys/syscall.h>

#include <atomic>

#include "fabtests/faults/scenes.hpp"

namespace {

std::atomic<int64_t> live_allocations;
std::atomic<int64_t> allocations_until_failure = -1;  // the one that takes it below 0 fails

void* allocate(size_t size, size_t alignment) {
  void* memory = nullptr;
  if (allocations_until_failure-- == 0 || posix_memalign(&memory, alignment, size) != 0) {
    throw std::bad_alloc();
  }
  ++live_allocations;
  return memory;
}

void release(void* memory) {
  live_allocations -= memory != nullptr;
  free(memory);
}

}  // namespace

// The array and nothrow forms call these.
void* operator new(size_t size) { return allocate(size, alignof(max_align_t)); }
void* operator new(size_t size, std::align_val_t alignment) {
  return allocate(size, std::max(static_cast<size_t>(alignment), alignof(max_align_t)));
}
void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, size_t) noexcept { release(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { release(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { release(memory); }

namespace fabtest {
namespace {

// Uses libfabric directly, since the harness's objects would allocate too.
class Session {
 public:
  struct Inputs {
    Info hints = make_hints({});
    Bytes out = pattern(1, 300 * kKiB);
    Bytes in = Bytes(out.size());
  };

  // With `relieve`, which ends the shortage, a call that opens something is made again if it fails.
  explicit Session(Inputs& inputs, void (*relieve)() = nullptr)
      : inputs_(inputs), relieve_(relieve) {}

  // Returns whether every step succeeded.
  bool run() { return open() && talk(); }

  bool open() {
    fi_av_attr av{.type = FI_AV_TABLE};
    fi_cq_attr cq{.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    const auto discover = [&] {
      fi_info* entries = nullptr;
      const int error = fi_getinfo(kApiVersion, nullptr, nullptr, 0, inputs_.hints.get(), &entries);
      if (error == 0) info_.reset(entries);
      return error;
    };
    const auto register_source = [&] {
      return fi_mr_reg(domain_, inputs_.out.data(), inputs_.out.size(), FI_REMOTE_READ, 0, 0, 0,
                       region_.out(), nullptr);
    };
    return works(discover) &&
           works([&] { return fi_fabric(info_->fabric_attr, fabric_.out(), nullptr); }) &&
           works([&] { return fi_domain(fabric_, info_.get(), domain_.out(), nullptr); }) &&
           works([&] { return fi_av_open(domain_, &av, av_.out(), nullptr); }) &&
           works([&] { return fi_cq_open(domain_, &cq, cq_.out(), nullptr); }) &&
           works(register_source) && open_endpoint(sender_, from_) && open_endpoint(receiver_, to_);
  }

  bool talk() {
    const size_t large = inputs_.out.size();
    const bool all[] = {transfer(8, true), transfer(2000, false), transfer(large, true),
                        transfer(large, false), read_remotely()};
    return std::all_of(std::begin(all), std::end(all), std::identity());
  }

 private:
  struct Operation : fi_context2 {
    bool done;
    int error;
  };

  template <class Call>
  bool works(Call call) {
    return call() == 0 || (relieve_ != nullptr && (relieve_(), call() == 0));
  }

  bool open_endpoint(Fid<fid_ep>& ep, fi_addr_t& address) {
    char name[64];
    size_t size = sizeof name;
    return works([&] { return fi_endpoint(domain_, info_.get(), ep.out(), nullptr); }) &&
           works([&] { return fi_ep_bind(ep, av_.fid(), 0); }) &&
           works([&] { return fi_ep_bind(ep, cq_.fid(), FI_TRANSMIT | FI_RECV); }) &&
           works([&] { return fi_enable(ep); }) &&
           works([&] { return fi_getname(ep.fid(), name, &size); }) &&
           works([&] { return fi_av_insert(av_, name, 1, &address, 0, nullptr) - 1; });
  }

  void poll() {
    fi_cq_tagged_entry entry{};
    fi_cq_err_entry error{};
    if (fi_cq_read(cq_, &entry, 1) == 1) {
      error.op_context = entry.op_context;
    } else if (fi_cq_readerr(cq_, &error, 0) != 1) {
      return;
    }
    if (!error.op_context && error.err != 0) {  // of a send that had completed
      lost_ = true;
      return;
    }
    auto* operation = static_cast<Operation*>(error.op_context);
    if (std::exchange(operation->done, true)) throw Failure("an operation completed twice");
    operation->error = error.err;
  }

  template <class Call>
  void post(Operation& operation, Call call) {
    ssize_t result = 0;
    idle_until("room to post", [&] { return (result = call()) != -FI_EAGAIN || (poll(), false); });
    if (result != 0) operation = {.done = true, .error = static_cast<int>(-result)};
  }

  bool succeeds(Operation& operation) {
    idle_until("an accepted operation", [&] { return operation.done || (poll(), false); });
    return operation.error == 0;
  }

  bool arrived(size_t size) const {
    if (memcmp(inputs_.in.data(), inputs_.out.data(), size) != 0) throw Failure("wrong bytes");
    return true;
  }

  bool transfer(size_t size, bool expected) {
    Operation send{};
    Operation receive{};
    const uint64_t tag = next_tag_++;
    uint8_t* in = inputs_.in.data();
    memset(in, 0, size);
    const auto post_receive = [&] {
      post(receive,
           [&] { return fi_trecv(receiver_, in, size, nullptr, from_, tag, 0, &receive); });
    };
    if (expected) post_receive();
    if (receive.error != 0) return false;
    post(send,
         [&] { return fi_tsend(sender_, inputs_.out.data(), size, nullptr, to_, tag, &send); });
    for (int i = 0; i < 20; ++i) poll();
    if (!expected) post_receive();
    if (!send.done && receive.error != 0) {  // a refused receive is tried again
      receive = {};
      post_receive();
    }
    if (succeeds(send))
      idle_until("its arrival or its loss",
                 [&] { return receive.done || lost_ || (poll(), false); });
    if (send.error != 0 || std::exchange(lost_, false)) fi_cancel(receiver_.fid(), &receive);
    return succeeds(receive) && arrived(size) && send.error == 0;
  }

  bool read_remotely() {
    Operation read{};
    Bytes& in = inputs_.in;
    memset(in.data(), 0, in.size());
    const bool virtual_addresses = (info_->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0;
    const auto address = virtual_addresses ? reinterpret_cast<uint64_t>(inputs_.out.data()) : 0;
    post(read, [&] {
      return fi_read(sender_, in.data(), in.size(), nullptr, to_, address, fi_mr_key(region_),
                     &read);
    });
    return succeeds(read) && arrived(in.size());
  }

  Inputs& inputs_;
  void (*relieve_)();
  Info info_;
  Fid<fid_fabric> fabric_;
  Fid<fid_domain> domain_;
  Fid<fid_av> av_;
  Fid<fid_cq> cq_;
  Fid<fid_mr> region_;
  Fid<fid_ep> sender_;
  Fid<fid_ep> receiver_;
  fi_addr_t from_ = FI_ADDR_NOTAVAIL;
  fi_addr_t to_ = FI_ADDR_NOTAVAIL;
  uint64_t next_tag_ = 0;
  bool lost_ = false;
};

// What the process holds once a first session has set up whatever lasts.
class Baseline {
 public:
  explicit Baseline(Session::Inputs& inputs) {
    if (!Session(inputs).run()) throw Failure("a session fails with no fault injected");
    holdings_ = Holdings::now();
    allocations_ = live_allocations;
  }

  void expect_restored(const char* fault, int64_t number) const {
    const int64_t leaked = live_allocations - allocations_;
    if (leaked != 0)
      throw Failure(numbered(fault, number) + numbered(" leaks allocations:", leaked));
    // A joined thread may still be listed for a moment.
    idle_until("descriptors, threads and mappings to be released",
               [&] { return Holdings::now() == holdings_; });
  }

 private:
  Holdings holdings_{};
  int64_t allocations_;
};

TEST(Exhaustion, OfMemoryGivesErrorsAndLeaksNothing) {
  run_alone([] {
    Session::Inputs inputs;
    const Baseline baseline(inputs);
    int errors = 0;
    for (int64_t nth = 0;; ++nth) {
      allocations_until_failure = nth;
      const bool succeeded = Session(inputs).run();
      const bool injected = allocations_until_failure.exchange(-1) < 0;
      baseline.expect_restored("failing allocation", nth);
      errors += !succeeded;
      if (injected) continue;
      EXPECT_TRUE(succeeded);
      break;
    }
    EXPECT_GT(errors, 10) << "the provider does not use this program's operator new";
  });
}

TEST(Exhaustion, OfDescriptorsGivesErrorsAndLeaksNothing) {
  const Setting timeout("FI_NET_PEER_TIMEOUT", "1");
  run_alone([] {
    Session::Inputs inputs;
    const Baseline baseline(inputs);
    rlimit usual{};
    getrlimit(RLIMIT_NOFILE, &usual);
    std::array<bool, 64> succeeded{};
    for (size_t limit = 3; limit < succeeded.size(); ++limit) {
      const rlimit scarce{limit, usual.rlim_max};
      setrlimit(RLIMIT_NOFILE, &scarce);
      succeeded[limit] = Session(inputs).run();
      setrlimit(RLIMIT_NOFILE, &usual);
      baseline.expect_restored("a descriptor limit of", static_cast<int64_t>(limit));
    }
    EXPECT_FALSE(succeeded[3]);
    EXPECT_TRUE(succeeded.back());
  });
}

TEST(Exhaustion, OfThreadsGivesAnErrorAndLeaksNothing) {
  run_alone([] {
    Session::Inputs inputs;
    refuse_system_calls({SYS_clone, SYS_clone3}, EAGAIN);
    EXPECT_FALSE(Session(inputs).run());
    const Holdings holdings = Holdings::now();
    const int64_t allocations = live_allocations;
    EXPECT_FALSE(Session(inputs).run());
    EXPECT_EQ(live_allocations, allocations);
    EXPECT_EQ(Holdings::now(), holdings);
  });
}

// Once a shortage is over, a call may fail again, but it may not half work. Returns whether an
// allocation failed.
bool recovers(Session::Inputs& inputs, const Baseline& baseline, void (*relieve)(),
              int64_t number) {
  bool struck = false;
  {
    Session session(inputs, relieve);
    const bool opened = session.open();
    struck = allocations_until_failure < 0;
    relieve();
    if (opened && !session.talk())
      throw Failure(numbered("a retry only seemed to work in shortage", number));
  }
  baseline.expect_restored("a retry in shortage", number);
  return struck;
}

TEST(Retry, WorksOrFailsAgainAfterALackOfMemory) {
  run_alone([] {
    Session::Inputs inputs;
    const Baseline baseline(inputs);
    const auto relieve = [] { allocations_until_failure = -1; };
    int64_t nth = 0;
    do {
      allocations_until_failure = nth;
    } while (recovers(inputs, baseline, relieve, nth++));
    EXPECT_GT(nth, 10);
  });
}

TEST(Retry, WorksOrFailsAgainAfterALackOfDescriptors) {
  run_alone([] {
    Session::Inputs inputs;
    const Baseline baseline(inputs);
    static rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    const auto relieve = [] { setrlimit(RLIMIT_NOFILE, &usual); };
    for (rlim_t limit = 3; limit < 40; ++limit) {
      const rlimit scarce{limit, usual.rlim_max};
      setrlimit(RLIMIT_NOFILE, &scarce);
      recovers(inputs, baseline, relieve, static_cast<int64_t>(limit));
    }
  });
}

}  // namespace
}  // namespace fabtest
