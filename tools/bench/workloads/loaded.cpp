// An 8 B ping-pong beside an endless stream of messages to the same peer.
#include <algorithm>
#include <array>
#include <cstring>

#include "tools/bench/batches.hpp"
#include "tools/bench/endpoint.hpp"

namespace netshm::tool {
namespace {

constexpr uint64_t kBulkTag = 1;
constexpr uint64_t kPingTag = 2;
// Every ping carries this but the last, which carries the number of bulk messages.
constexpr uint64_t kMoreToCome = UINT64_MAX;

class Loaded final : public Workload {
 public:
  explicit Loaded(const Rank& rank)
      : rank_(rank),
        bulk_(rank.parameters.window),
        domain_(rank, {}),
        endpoint_(domain_, {.memory = sizeof(uint64_t) + rank.parameters.max_size}),
        partner_(meet_all(rank, domain_, endpoint_)[rank.index ^ 1]) {
    leads() ? endpoint_.tell(partner_, 0) : void(endpoint_.hear());  // first contact
    rank.barrier(endpoint_.idle());
    size_ = rank.parameters.max_size;
    if (!leads()) start_bulk();
  }

  Sample run(size_t size) override {
    Sample sample{.entry = domain_.entry()};
    finished_ = 0;
    if (leads()) {
      const auto before = endpoint_.stats();
      size_ = size;
      sample.figures = lead();
      sample.path = path_between(before, endpoint_.stats());
    } else {
      follow();
    }
    rank_.barrier([this] { poll(); });
    return sample;
  }

 private:
  bool leads() const { return rank_.index == 0; }

  std::vector<Figure> lead() {
    start_bulk();
    ping_for(rank_.parameters.duration / 4);
    const size_t finished_before = finished_;
    const auto start = Clock::now();
    auto figures = time_figures(ping_for(rank_.parameters.duration), 1);
    const auto bytes = static_cast<double>((finished_ - finished_before) * size_);
    figures.push_back({"bandwidth", bytes / Seconds(Clock::now() - start).count() / 1e9, "GB/s"});

    const size_t total = finished_ + bulk_.size();
    renews_ = false;
    while (finished_ < total) poll();
    tell(total);
    hear();
    return figures;
  }

  std::vector<double> ping_for(Seconds duration) {
    std::vector<double> times;
    for (const auto end = after(duration); times.empty() || Clock::now() < end;) {
      const auto start = Clock::now();
      tell(kMoreToCome);
      hear();
      times.push_back(Seconds(Clock::now() - start).count() * 1e9);
    }
    return times;
  }

  void follow() {
    for (uint64_t total = kMoreToCome; total == kMoreToCome; tell(0)) {
      total = hear();
      while (total != kMoreToCome && finished_ < total) poll();
    }
  }

  void start_bulk() {
    renews_ = true;
    for (fi_context2& context : bulk_) idle_.push_back(&context);
    poll();
  }

  /// Reads the queue once, and posts what bulk operations it can.
  void poll() {
    std::array<fi_cq_entry, 64> entries;
    const ssize_t count = fi_cq_read(endpoint_.cq(), entries.data(), entries.size());
    if (count < 0 && count != -FI_EAGAIN) throw_cq_error(endpoint_.cq(), count);
    for (const fi_cq_entry& entry : std::span(entries.data(), std::max<ssize_t>(count, 0))) {
      if (entry.op_context == &ping_) {
        heard_ = true;
        continue;
      }
      ++finished_;
      if (renews_) idle_.push_back(entry.op_context);
    }
    while (!idle_.empty() && accepted(post_bulk(idle_.back()))) idle_.pop_back();
  }

  ssize_t post_bulk(void* context) {
    std::byte* data = endpoint_.memory() + sizeof(uint64_t);
    void* descriptor = endpoint_.descriptor();
    return leads() ? fi_tsend(endpoint_.get(), data, size_, descriptor, partner_, kBulkTag, context)
                   : fi_trecv(endpoint_.get(), data, size_, descriptor, FI_ADDR_UNSPEC, kBulkTag, 0,
                              context);
  }

  static bool accepted(ssize_t result) {
    if (result != -FI_EAGAIN) check(result, "a tagged operation");
    return result == 0;
  }

  void tell(uint64_t word) {
    while (!accepted(fi_tinject(endpoint_.get(), &word, sizeof word, partner_, kPingTag))) poll();
  }

  uint64_t hear() {
    uint64_t word = 0;
    while (!accepted(fi_trecv(endpoint_.get(), endpoint_.memory(), sizeof word,
                              endpoint_.descriptor(), FI_ADDR_UNSPEC, kPingTag, 0, &ping_)))
      poll();
    while (!std::exchange(heard_, false)) poll();
    memcpy(&word, endpoint_.memory(), sizeof word);
    return word;
  }

  const Rank& rank_;
  std::vector<fi_context2> bulk_;
  fi_context2 ping_{};
  Domain domain_;
  Endpoint endpoint_;
  const fi_addr_t partner_;
  std::vector<void*> idle_;  ///< contexts of bulk operations that are to be posted
  size_t size_ = 0;
  size_t finished_ = 0;  ///< bulk operations, in this run
  bool renews_ = false;
  bool heard_ = false;
};

}  // namespace

std::unique_ptr<Workload> start_loaded(const Rank& rank) { return std::make_unique<Loaded>(rank); }

}  // namespace netshm::tool
