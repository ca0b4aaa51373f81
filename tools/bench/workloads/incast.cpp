// Many senders into one receiver with a small socket buffer, beside one sender alone.
// The senders share the second site's core, so they sleep; the receiver has the first.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "tools/bench/endpoint.hpp"
#include "tools/bench/workload.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kIncastWindow = 16;  // sends in flight, and receives posted, for each sender

/// Runs `phase(senders)` with one sender, and then with all.
auto both_phases(const Rank& rank, auto phase) {
  auto one = phase(1);
  return std::pair(std::move(one), phase(rank.ranks - 1));
}

class IncastSender final : public Workload {
 public:
  explicit IncastSender(const Rank& rank)
      : rank_(rank),
        domain_(rank, {}),
        endpoint_(domain_, {rank.parameters.max_size, kIncastWindow, Waiting::kSleep}),
        receiver_(meet_all(rank, domain_, endpoint_).front()) {
    endpoint_.tell(receiver_, 0);  // first contact is not measured
    rank.barrier(endpoint_.idle());
  }

  Sample run(size_t size) override {
    both_phases(rank_, [&](size_t senders) {
      rank_.barrier();
      const size_t sent = rank_.index <= senders ? send_for_a_while(size) : 0;
      rank_.gather(static_cast<double>(sent));
      // An injected message may still need its sender.
      rank_.barrier(sent > 0 ? endpoint_.idle() : Rank::Idle());
      return sent;
    });
    return {};
  }

 private:
  /// It outlasts the receiver's warm-up and measurement.
  size_t send_for_a_while(size_t size) {
    size_t sent = 0;
    for (const auto end = after(rank_.parameters.duration * 1.75); Clock::now() < end;) {
      for (size_t i = 0; i < kIncastWindow; ++i, ++sent) {
        endpoint_.send(receiver_, endpoint_.memory(), size, rank_.index);
      }
      endpoint_.drain();
    }
    return sent;
  }

  const Rank& rank_;
  Domain domain_;
  Endpoint endpoint_;
  fi_addr_t receiver_;
};

class IncastReceiver final : public Workload {
 public:
  explicit IncastReceiver(const Rank& rank)
      : rank_(rank),
        receives_((rank.ranks - 1) * kIncastWindow),
        arrived_(rank.ranks - 1),
        domain_(rank, {}),
        endpoint_(domain_, {.memory = rank.parameters.max_size}) {
    meet_all(rank, domain_, endpoint_);
    for (size_t sender = 1; sender < rank.ranks; ++sender) endpoint_.hear();
    rank.barrier(endpoint_.idle());
    for (fi_context2& context : receives_) post(&context);
  }

  Sample run(size_t size) override {
    const auto before = endpoint_.stats();
    const auto [one, all] = both_phases(rank_, [&](size_t) { return measure(size); });
    const double alone = std::reduce(one.begin(), one.end());
    const double together = std::reduce(all.begin(), all.end());
    if (alone == 0 || together == 0) throw std::runtime_error("nothing arrived: raise --time");
    const double mean = together / static_cast<double>(all.size());
    const double squares = std::inner_product(all.begin(), all.end(), all.begin(), 0.0);
    return {{{"goodput", together, "GB/s"},
             {"one_sender", alone, "GB/s"},
             {"kept", 100 * together / alone, "%"},
             {"fairness", together * mean / squares, "Jain"},
             {"slowest", *std::min_element(all.begin(), all.end()) / mean, "share"}},
            domain_.entry(),
            path_between(before, endpoint_.stats())};
  }

 private:
  /// The goodput of each sender, in GB/s.
  std::vector<double> measure(size_t size) {
    const Seconds duration = rank_.parameters.duration;
    rank_.barrier();
    receive_for(duration / 2);
    const std::vector<size_t> at_start = arrived_;
    const Seconds elapsed = receive_for(duration);
    std::vector<double> goodputs(arrived_.size());
    for (size_t i = 0; i < goodputs.size(); ++i) {
      goodputs[i] = static_cast<double>((arrived_[i] - at_start[i]) * size) / elapsed.count() / 1e9;
    }

    const auto sent = rank_.gather(0.0, [this] { receive_some(); });
    for (size_t i = 0; i < arrived_.size(); ++i) {
      while (arrived_[i] < static_cast<size_t>(sent[i + 1])) receive_some();
    }
    std::fill(arrived_.begin(), arrived_.end(), 0);
    rank_.barrier(endpoint_.idle());
    return goodputs;
  }

  Seconds receive_for(Seconds duration) {
    const auto start = Clock::now();
    while (Clock::now() - start < duration) receive_some();
    return Clock::now() - start;
  }

  void receive_some() {
    std::array<fi_cq_entry, 64> entries;
    const ssize_t count = fi_cq_read(endpoint_.cq(), entries.data(), entries.size());
    if (count == -FI_EAGAIN) return;
    if (count < 0) throw_cq_error(endpoint_.cq(), count);
    for (const fi_cq_entry& entry : std::span(entries.data(), count)) {
      auto* context = static_cast<fi_context2*>(entry.op_context);
      ++arrived_[sender_of(context)];
      post(context);
    }
  }

  size_t sender_of(const fi_context2* context) const {
    return (context - receives_.data()) / kIncastWindow;
  }

  void post(fi_context2* context) {
    check(fi_trecv(endpoint_.get(), endpoint_.memory(), rank_.parameters.max_size,
                   endpoint_.descriptor(), FI_ADDR_UNSPEC, sender_of(context) + 1, 0, context),
          "fi_trecv");
  }

  const Rank& rank_;
  std::vector<fi_context2> receives_;
  std::vector<size_t> arrived_;
  Domain domain_;
  Endpoint endpoint_;
};

}  // namespace

std::unique_ptr<Workload> start_incast(const Rank& rank) {
  setenv("FI_NET_SOCKET_BUFFER", "212992", /*overwrite=*/0);  // all that most users are granted
  if (rank.index == 0) return std::make_unique<IncastReceiver>(rank);
  return std::make_unique<IncastSender>(rank);
}

}  // namespace netshm::tool
