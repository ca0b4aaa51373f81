// The message rate of one process, for each way of giving two threads their endpoints.
// Every thread sends to itself, so that two cores are enough to show what the threads share.
#include <array>
#include <atomic>
#include <future>
#include <latch>
#include <list>

#include "tools/bench/endpoint.hpp"
#include "tools/bench/workload.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kThreads = 2;

/// What one thread sends and receives with.
struct Lane {
  fid_ep* tx;
  fid_ep* rx;
  fid_cq* cq;
  fi_addr_t self;
  std::byte* memory;
  void* descriptor;
};

/// One thread's windows of messages. On a shared queue, it also reads the other's completions.
class alignas(128) SelfSender {
 public:
  SelfSender(const Lane& lane, uint64_t tag, size_t window, size_t inject_size, bool shared)
      : lane_(lane),
        tag_(tag),
        inject_size_(inject_size),
        shared_(shared),
        operations_(2 * window, Context{.owner = this}) {}

  /// Returns messages a second.
  double run(size_t size, Seconds duration) {
    send_for(size, duration / 4);
    const auto start = Clock::now();
    const size_t messages = send_for(size, duration);
    return static_cast<double>(messages) / Seconds(Clock::now() - start).count();
  }

 private:
  struct Context {
    fi_context2 providers;
    SelfSender* owner;
  };

  size_t send_for(size_t size, Seconds duration) {
    size_t messages = 0;
    for (const auto end = after(duration); messages == 0 || Clock::now() < end;) {
      messages += send_window(size);
    }
    return messages;
  }

  size_t send_window(size_t size) {
    const size_t window = operations_.size() / 2;
    const bool inject = size <= inject_size_;
    const auto& [tx, rx, cq, self, source, descriptor] = lane_;
    for (size_t i = 0; i < window; ++i) {
      while (refused(fi_trecv(rx, source + size, size, descriptor, FI_ADDR_UNSPEC, tag_, 0,
                              &operations_[i]))) {
      }
    }
    for (size_t i = window; i < 2 * window; ++i) {
      while (refused(inject
                         ? fi_tinject(tx, source, size, self, tag_)
                         : fi_tsend(tx, source, size, descriptor, self, tag_, &operations_[i]))) {
      }
    }
    posted_ += inject ? window : 2 * window;
    while (read_here_ + read_elsewhere_.load(std::memory_order_acquire) < posted_) read_queue();
    return window;
  }

  bool refused(ssize_t result) {
    if (result == 0) return false;
    if (result != -FI_EAGAIN) throw_fabric_error(result, "posting an operation");
    read_queue();
    return true;
  }

  void read_queue() {
    std::array<fi_cq_entry, 64> entries;
    const ssize_t count = fi_cq_read(lane_.cq, entries.data(), entries.size());
    if (count == -FI_EAGAIN) return;
    if (count < 0) throw_cq_error(lane_.cq, count);
    for (const fi_cq_entry& entry : std::span(entries.data(), count)) {
      SelfSender* owner = shared_ ? static_cast<Context*>(entry.op_context)->owner : this;
      if (owner == this) {
        ++read_here_;
      } else {
        // Release: the owner reuses the context once it sees the count.
        owner->read_elsewhere_.fetch_add(1, std::memory_order_release);
      }
    }
  }

  Lane lane_;
  uint64_t tag_;
  size_t inject_size_;
  bool shared_;
  std::vector<Context> operations_;
  size_t posted_ = 0;
  size_t read_here_ = 0;
  std::atomic<size_t> read_elsewhere_ = 0;
};

/// One way to arrange threads and endpoints, with a domain of its own.
class Arrangement {
 public:
  Arrangement(const Rank& rank, const Needs& needs) : rank_(rank), domain_(rank, needs) {}

  /// The threads are dealt out to so many ordinary endpoints.
  void open_endpoints(size_t threads, size_t count) {
    std::vector<Lane> lanes;
    for (size_t i = 0; i < count; ++i) {
      const Endpoint& endpoint =
          endpoints_.emplace_back(domain_, Endpoint::Config{.memory = kThreads * lane_bytes()});
      lanes.push_back({endpoint.get(), endpoint.get(), endpoint.cq(),
                       domain_.insert(endpoint.address()), endpoint.memory(),
                       endpoint.descriptor()});
    }
    for (size_t i = 0; i < threads; ++i) add_sender(lanes[i % count], count < threads);
  }

  void open_scalable_endpoint() {
    if (domain_.info().domain_attr->mr_mode & FI_MR_LOCAL) {
      throw Unavailable("contexts are measured without registration");
    }
    scalable_ = open_fid<fid_ep>("fi_scalable_ep", [&](auto out) {
      return fi_scalable_ep(domain_.get(), &domain_.info(), out, nullptr);
    });
    check(fi_scalable_ep_bind(scalable_.get(), &domain_.av()->fid, 0), "fi_scalable_ep_bind");
    std::vector<Lane> lanes;
    for (int i = 0; i < static_cast<int>(kThreads); ++i) {
      fid_cq* cq = queues_.emplace_back(domain_.open_cq(FI_WAIT_NONE)).get();
      lanes.push_back({open_context(fi_tx_context, i, cq, FI_TRANSMIT),
                       open_context(fi_rx_context, i, cq, FI_RECV), cq});
    }
    check(fi_enable(scalable_.get()), "fi_enable");
    const fi_addr_t self = domain_.insert(address_of(*scalable_));
    pages_.emplace(kThreads * lane_bytes());
    for (int i = 0; i < static_cast<int>(kThreads); ++i) {
      lanes[i].self = fi_rx_addr(self, i, Domain::kContextBits);
      lanes[i].memory = pages_->bytes().data();
      add_sender(lanes[i], false);
    }
  }

  /// The rate of all threads together, in millions of messages a second.
  double measure(size_t size) {
    std::latch ready(static_cast<ptrdiff_t>(senders_.size()));
    std::vector<std::future<double>> rates;
    for (SelfSender& sender : senders_) {
      rates.push_back(std::async(std::launch::async, [&, core = rank_.sites()[rates.size()].core] {
        pin_thread(core);
        ready.arrive_and_wait();
        return sender.run(size, rank_.parameters.duration);
      }));
    }
    double total = 0;
    for (auto& rate : rates) total += rate.get();
    return total / 1e6;
  }

  std::string entry() const { return domain_.entry(); }
  std::optional<netshm_stats> stats() const { return endpoints_.front().stats(); }

 private:
  /// A source and a destination, and a gap that keeps the lanes off each other's cache lines.
  size_t lane_bytes() const { return 2 * rank_.parameters.max_size + 4096; }

  void add_sender(Lane lane, bool shared) {
    lane.memory += senders_.size() * lane_bytes();
    senders_.emplace_back(lane, senders_.size(), rank_.parameters.window,
                          domain_.info().tx_attr->inject_size, shared);
  }

  fid_ep* open_context(auto open, int index, fid_cq* cq, uint64_t direction) {
    contexts_.push_back(open_fid<fid_ep>("opening a context", [&](auto out) {
      return open(scalable_.get(), index, nullptr, out, nullptr);
    }));
    fid_ep* context = contexts_.back().get();
    check(fi_ep_bind(context, &cq->fid, direction), "binding the completion queue");
    check(fi_enable(context), "fi_enable");
    return context;
  }

  const Rank& rank_;
  Domain domain_;
  std::optional<Pages> pages_;
  std::list<SelfSender> senders_;
  std::list<Endpoint> endpoints_;
  std::vector<Fid<fid_cq>> queues_;
  Fid<fid_ep> scalable_;
  std::vector<Fid<fid_ep>> contexts_;
};

class Threads final : public Workload {
 public:
  explicit Threads(const Rank& rank)
      : alone_(rank, {.threading = FI_THREAD_COMPLETION}),
        separate_(rank, {.threading = FI_THREAD_COMPLETION}),
        shared_(rank, {.threading = FI_THREAD_SAFE}) {
    alone_.open_endpoints(1, 1);
    separate_.open_endpoints(kThreads, kThreads);
    shared_.open_endpoints(kThreads, 1);
    try {
      contexts_.emplace(rank, Needs{FI_NAMED_RX_CTX, FI_THREAD_COMPLETION, kThreads});
      contexts_->open_scalable_endpoint();
    } catch (const Unavailable&) {
      contexts_.reset();  // few providers have them, and the other figures still compare
    }
  }

  Sample run(size_t size) override {
    const auto before = alone_.stats();
    const double one = alone_.measure(size);
    Sample sample{
        {{"one_thread", one, "M/s"}}, alone_.entry(), path_between(before, alone_.stats())};
    const double two = contexts_ ? contexts_->measure(size) : 0;
    const double sharing = shared_.measure(size);
    sample.figures.push_back({"shared_endpoint", sharing, "M/s"});
    sample.figures.push_back({"endpoint_each", separate_.measure(size), "M/s"});
    if (contexts_) {
      sample.figures.push_back({"context_each", two, "M/s"});
      sample.figures.push_back({"context_gain", two / one, "times"});
    }
    sample.figures.push_back({"shared_gain", sharing / one, "times"});
    return sample;
  }

 private:
  Arrangement alone_;
  Arrangement separate_;
  Arrangement shared_;
  std::optional<Arrangement> contexts_;
};

}  // namespace

std::unique_ptr<Workload> start_threads(const Rank& rank) {
  return std::make_unique<Threads>(rank);
}

}  // namespace netshm::tool
