// Barrier and allreduce through fi_collective(3).
#include <fmt/format.h>
#include <rdma/fi_collective.h>

#include <algorithm>

#include "tools/bench/pair.hpp"
#include "tools/bench/usage.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

constexpr Needs kCollectiveNeeds{.caps = FI_MSG | FI_COLLECTIVE};

/// All ranks, joined. Its allreduce sums 64-bit integers in the endpoint's memory.
class Group {
 public:
  Group(const Rank& rank, const Domain& domain, Endpoint& endpoint,
        const std::vector<fi_addr_t>& members)
      : rank_(rank), endpoint_(endpoint) {
    fi_av_set_attr attr{.count = members.size(),
                        .start_addr = members.front(),
                        .end_addr = members.back(),
                        .stride = 1};
    set_ = open_fid<fid_av_set>(
        "fi_av_set", [&](auto out) { return fi_av_set(domain.av(), &attr, out, nullptr); });
    fi_addr_t everyone = FI_ADDR_NOTAVAIL;
    check(fi_av_set_addr(set_.get(), &everyone), "fi_av_set_addr");
    group_ = open_fid<fid_mc>("fi_join_collective", [&](auto out) {
      return fi_join_collective(endpoint.get(), everyone, set_.get(), 0, out, nullptr);
    });
    await_join(domain.eq());
    rank.barrier(endpoint.idle());
  }

  void prepare(size_t size) {
    if (size == 0 || size % sizeof(uint64_t) != 0) {
      throw Unavailable("an allreduce needs a size that is a multiple of 8");
    }
    auto* memory = reinterpret_cast<uint64_t*>(endpoint_.memory());
    const size_t count = size / sizeof(uint64_t);
    addends_ = {memory, count};
    sums_ = {memory + count, count};
    for (size_t i = 0; i < count; ++i) addends_[i] = i + rank_.index;
    std::fill(sums_.begin(), sums_.end(), 0);
  }

  void start_barrier() {
    endpoint_.post("fi_barrier", [&](void* context) {
      return fi_barrier(endpoint_.get(), fi_mc_addr(group_.get()), context);
    });
  }

  void start_allreduce() {
    endpoint_.post("fi_allreduce", [&](void* context) {
      return fi_allreduce(endpoint_.get(), addends_.data(), addends_.size(), endpoint_.descriptor(),
                          sums_.data(), endpoint_.descriptor(), fi_mc_addr(group_.get()), FI_UINT64,
                          FI_SUM, 0, context);
    });
  }

  void check_sums() const {
    const size_t ranks = rank_.ranks;
    for (size_t i = 0; i < sums_.size(); ++i) {
      if (sums_[i] == ranks * i + ranks * (ranks - 1) / 2) continue;
      throw std::runtime_error(fmt::format("element {} of the sum is wrong", i));
    }
  }

 private:
  void await_join(fid_eq* eq) {
    for (uint32_t event = 0; event != FI_JOIN_COMPLETE; sched_yield()) {
      endpoint_.progress();
      fi_eq_entry entry{};
      const ssize_t result = fi_eq_read(eq, &event, &entry, sizeof entry, 0);
      if (result != -FI_EAGAIN) check(result, "joining the group");
    }
  }

  const Rank& rank_;
  Endpoint& endpoint_;
  Fid<fid_av_set> set_;
  Fid<fid_mc> group_;
  std::span<uint64_t> addends_;
  std::span<uint64_t> sums_;
};

class CollectiveLatency final : public PairWorkload {
 public:
  CollectiveLatency(const Rank& rank, bool reduces)
      : PairWorkload(rank, kCollectiveNeeds, {.memory = 2 * rank.parameters.max_size}),
        group_(rank, domain_, endpoint_, peers_),
        reduces_(reduces) {}

 private:
  void prepare(size_t size) override {
    if (reduces_) group_.prepare(size);
  }

  void run_batch(size_t steps) override {
    timer_.time(
        steps, [&] { reduces_ ? group_.start_allreduce() : group_.start_barrier(); },
        [&] { endpoint_.drain(); });
    group_.check_sums();
  }

  void forget_turn() override { timer_.forget_turn(); }
  std::vector<double> take_turn_values() override { return timer_.take_turn_values(); }
  std::vector<Figure> take_figures() override { return timer_.take_figures(); }

  Group group_;
  bool reduces_;
  StepTimer timer_{1};
};

/// What an allreduce among many ranks puts on the first site's interface, headers included.
class LinkBytes final : public Workload {
 public:
  explicit LinkBytes(const Rank& rank)
      : rank_(rank),
        domain_(rank, kCollectiveNeeds),
        endpoint_(domain_, {.memory = 2 * rank.parameters.max_size, .waiting = Waiting::kYield}),
        group_(rank, domain_, endpoint_, meet_all(rank, domain_, endpoint_)) {}

  Sample run(size_t size) override {
    constexpr int kRepeats = 4;
    group_.prepare(size);
    const auto stats = endpoint_.stats();
    allreduce(1);  // first contact is not counted
    const auto before = InterfaceBytes::of(rank_.interface());
    rank_.barrier(endpoint_.idle());
    const auto start = Clock::now();
    allreduce(kRepeats);
    const Seconds elapsed = Clock::now() - start;
    const auto now = InterfaceBytes::of(rank_.interface());
    constexpr double kMebibytes = kRepeats * 1024 * 1024;
    return {{{"sent", (now.sent - before.sent) / kMebibytes, "MiB"},
             {"received", (now.received - before.received) / kMebibytes, "MiB"},
             {"time", elapsed.count() * 1e3 / kRepeats, "ms"},
             {"ranks", static_cast<double>(rank_.ranks), "count"}},
            domain_.entry(),
            path_between(stats, endpoint_.stats())};
  }

 private:
  void allreduce(int times) {
    for (int i = 0; i < times; ++i) {
      group_.start_allreduce();
      endpoint_.drain();
    }
    group_.check_sums();
    rank_.barrier(endpoint_.idle());
  }

  const Rank& rank_;
  Domain domain_;
  Endpoint endpoint_;
  Group group_;
};

}  // namespace

std::unique_ptr<Workload> start_barrier(const Rank& rank) {
  return std::make_unique<CollectiveLatency>(rank, false);
}

std::unique_ptr<Workload> start_allreduce(const Rank& rank) {
  return std::make_unique<CollectiveLatency>(rank, true);
}

std::unique_ptr<Workload> start_link_bytes(const Rank& rank) {
  return std::make_unique<LinkBytes>(rank);
}

}  // namespace netshm::tool
