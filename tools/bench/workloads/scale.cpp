// What addresses, idle peers and many local processes cost.
#include <arpa/inet.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <numeric>
#include <thread>

#include "tools/bench/endpoint.hpp"
#include "tools/bench/usage.hpp"
#include "tools/bench/workload.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {
namespace {

/// Fills an address vector with loopback addresses, which are never contacted.
class Addresses final : public Workload {
 public:
  explicit Addresses(const Rank& rank)
      : count_(rank.parameters.count), domain_(rank, {}), endpoint_(domain_, {}) {
    if (endpoint_.address().size() != sizeof(sockaddr_in) ||
        domain_.info().addr_format == FI_ADDR_STR) {
      throw Unavailable("its addresses are not IPv4 socket addresses");
    }
  }

  Sample run(size_t) override {
    constexpr size_t kPorts = 64;  // ranks on each pretended host
    std::vector<sockaddr_in> addresses(count_);
    for (size_t i = 0; i < count_; ++i) {
      addresses[i] = {
          AF_INET, htons(20000 + i % kPorts), {htonl(INADDR_LOOPBACK + 1 + i / kPorts)}};
    }
    const double heap = heap_bytes();
    const double resident = resident_bytes();
    const auto start = Clock::now();
    const int inserted = fi_av_insert(domain_.av(), addresses.data(), count_, nullptr, 0, nullptr);
    const Seconds elapsed = Clock::now() - start;
    check(inserted, "fi_av_insert");
    if (static_cast<size_t>(inserted) != count_) throw std::runtime_error("some were not inserted");

    const auto count = static_cast<double>(count_);
    return {{{"resident_each", (resident_bytes() - resident) / count, "B"},
             {"heap_each", (heap_bytes() - heap) / count, "B"},
             {"insert", elapsed.count() * 1e9 / count, "ns"},
             {"entries", count, "count"}},
            domain_.entry()};
  }

 private:
  size_t count_;
  Domain domain_;
  Endpoint endpoint_;
};

/// The first rank exchanges a message with each of the second's endpoints, which then fall silent.
/// It compares itself with one such peer and with all, so that what it needs once is left out.
class IdlePeers final : public Workload {
 public:
  explicit IdlePeers(const Rank& rank)
      : rank_(rank),
        count_(std::max<size_t>(rank.parameters.count, 2)),
        domain_(rank, {.addresses = count_}) {
    std::vector<std::string> mine;
    while (endpoints_.size() < (rank.index == 0 ? 1 : count_)) {
      const Endpoint::Config config{.waiting = Waiting::kYield};
      mine.push_back(endpoints_.emplace_back(domain_, config).address());
    }
    theirs_ = unpack(rank.gather(pack(mine))[rank.index ^ 1]);
  }

  Sample run(size_t) override { return rank_.index == 0 ? measure() : answer(); }

 private:
  struct Cost {
    double heap, descriptors, poll;
  };

  Sample measure() {
    const auto before = endpoints_.front().stats();
    const Cost one = contact(0, 1);
    const Cost all = contact(1, count_);
    const auto count = static_cast<double>(count_);
    return {{{"heap_each", (all.heap - one.heap) / (count - 1), "B"},
             {"fds_one", one.descriptors, "count"},
             {"fds_all", all.descriptors, "count"},
             {"poll_one", one.poll, "ns"},
             {"poll_all", all.poll, "ns"},
             {"peers", count, "count"}},
            domain_.entry(),
            path_between(before, endpoints_.front().stats())};
  }

  Cost contact(size_t from, size_t to) {
    Endpoint& endpoint = endpoints_.front();
    rank_.barrier();
    for (size_t i = from; i < to; ++i) {
      endpoint.tell(domain_.insert(theirs_[i]), 0);
      endpoint.hear();
    }
    rank_.barrier(endpoint.idle());
    time_empty_polls();  // lets the last acknowledgements through, and the peers go idle
    rank_.barrier(endpoint.idle());
    const double poll = time_empty_polls();
    return {heap_bytes(), open_descriptors(), poll};
  }

  double time_empty_polls() {
    constexpr int kPolls = 256;
    std::vector<double> times;
    for (const auto end = after(rank_.parameters.duration); times.empty() || Clock::now() < end;) {
      const auto start = Clock::now();
      for (int i = 0; i < kPolls; ++i) endpoints_.front().progress();
      times.push_back(Seconds(Clock::now() - start).count() * 1e9 / kPolls);
    }
    return quantile(times, 0.5);
  }

  Sample answer() {
    const fi_addr_t first = domain_.insert(theirs_[0]);
    const auto progress_all = [this] {
      for (Endpoint& endpoint : endpoints_) endpoint.progress();
    };
    auto next = endpoints_.begin();
    for (const auto last : {std::next(next), endpoints_.end()}) {
      rank_.barrier();
      for (; next != last; ++next) {
        next->hear();
        next->tell(first, 0);
      }
      rank_.barrier(progress_all);
      rank_.barrier(progress_all);
    }
    return {};
  }

  const Rank& rank_;
  size_t count_;
  Domain domain_;
  std::list<Endpoint> endpoints_;
  std::vector<std::string> theirs_;
};

/// Root is exempt from the limit on descriptors in flight, which ordinary users meet.
void become_ordinary(const Rank& rank) {
  choose_entry(rank, {});  // loads the plugins while their folder can still be read
  constexpr rlimit kUsualLimit{1024, 1024};
  check_errno(setrlimit(RLIMIT_NOFILE, &kUsualLimit), "setrlimit");
  constexpr uid_t kNobody = 65534;
  // If setgid is refused, we are root only of a user namespace, which is not exempt.
  if (geteuid() != 0 || setgroups(0, nullptr) != 0 || setgid(kNobody) != 0) return;
  check_errno(setuid(kNobody), "setuid");
  prctl(PR_SET_DUMPABLE, 1);  // setuid has reset this and the next
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/// Every process sends a message to every other. They outnumber the cores, so they sleep.
class AllToAll final : public Workload {
 public:
  explicit AllToAll(const Rank& rank)
      : rank_(rank),
        domain_(rank, {}),
        endpoint_(domain_, {2 * rank.parameters.max_size, 2 * rank.ranks, Waiting::kSleep}),
        own_(SharedMappings::now()),
        peers_(meet_all(rank, domain_, endpoint_)) {}

  Sample run(size_t size) override {
    const auto before = endpoint_.stats();
    rank_.barrier();
    const auto start = Clock::now();
    for (size_t i = 1; i < rank_.ranks; ++i) endpoint_.receive(endpoint_.memory() + size, size, 0);
    for (size_t i = 1; i < rank_.ranks; ++i) {
      endpoint_.send(peers_[(rank_.index + i) % rank_.ranks], endpoint_.memory(), size, 0);
    }
    endpoint_.drain();
    const double elapsed = largest(Seconds(Clock::now() - start).count());

    const auto shares = gather(SharedMappings::now().proportional_bytes);
    const auto ranks = static_cast<double>(rank_.ranks);
    Sample sample{{{"own_shm", largest(own_.resident_bytes()) / 1024, "KiB"},
                   {"mean_shm", std::reduce(shares.begin(), shares.end()) / ranks / 1024, "KiB"},
                   {"fds", largest(open_descriptors()), "count"},
                   {"time", elapsed, "s"},
                   {"processes", ranks, "count"}},
                  domain_.entry(),
                  path_between(before, endpoint_.stats())};
    if (const auto stats = endpoint_.stats()) {
      const auto spilt = static_cast<double>(stats->net.peers);
      sample.figures.push_back({"net_peers", largest(spilt), "count"});
    }
    return sample;
  }

 private:
  /// Those who wait must leave the cores to those who work.
  std::vector<double> gather(double mine) {
    return rank_.gather(mine, [this] {
      endpoint_.progress();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    });
  }

  double largest(double mine) {
    const auto all = gather(mine);
    return *std::max_element(all.begin(), all.end());
  }

  const Rank& rank_;
  Domain domain_;
  Endpoint endpoint_;
  SharedMappings own_;  ///< what was mapped before any peer was known
  std::vector<fi_addr_t> peers_;
};

}  // namespace

std::unique_ptr<Workload> start_addresses(const Rank& rank) {
  return std::make_unique<Addresses>(rank);
}

std::unique_ptr<Workload> start_idle_peers(const Rank& rank) {
  return std::make_unique<IdlePeers>(rank);
}

std::unique_ptr<Workload> start_all_to_all(const Rank& rank) {
  become_ordinary(rank);
  return std::make_unique<AllToAll>(rank);
}

}  // namespace netshm::tool
