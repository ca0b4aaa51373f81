// One long-lived process talks to a neighbour on its host and to a peer across a lossy link, while
// both are killed and restarted at random. Its memory and descriptors must stay flat.
//
// NETSHM_SOAK_SECONDS sets the length. Every rank sleeps while it waits, so a long run is cheap.

#include <iostream>
#include <random>
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr size_t kLargestEcho = 512 * kKiB;
constexpr std::array<const char*, 2> kEchoPorts{"7000", "7001"};

// A blocking endpoint with one receive, for any tag, and one send.
class Sleeper : public Endpoint {
 public:
  explicit Sleeper(Config config) : Endpoint(blocking(std::move(config))) {}

  void listen(fi_addr_t from) {
    FI_POST(fi_trecv(ep, in.data(), in.size(), nullptr, from, 0, ~0ULL, &in));
  }

  Completion sleep_for_completion() {
    for (const auto end = Clock::now() + scaled(kPatience); Clock::now() < end;) {
      fi_cq_tagged_entry entry{};
      const ssize_t result = fi_cq_sread(cq, &entry, 1, nullptr, 100);
      if (result == 1) return {entry};
      if (result == -FI_EAVAIL) return cq.next();
    }
    throw Failure("an operation never completed");
  }

  Bytes in = Bytes(kLargestEcho);

 private:
  static Config blocking(Config config) {
    config.cq.wait_obj = FI_WAIT_UNSPEC;
    return config;
  }
};

void echo_until_killed(Rank& rank) {
  Sleeper endpoint(at_port(kEchoPorts.at(rank.id() - 1)));
  const fi_addr_t caller = endpoint.av.insert(rank.await("caller", Meanwhile::kIdle));
  const std::string name = numbered("echo", rank.id());
  if (!rank.published(name)) rank.publish(name, endpoint.name());
  for (;;) {
    endpoint.listen(FI_ADDR_UNSPEC);
    const Completion call = endpoint.sleep_for_completion();
    if (call.err != 0) continue;
    FI_POST(
        fi_tsend(endpoint.ep, endpoint.in.data(), call.len, nullptr, caller, call.tag, nullptr));
    endpoint.sleep_for_completion();
  }
}

// Returns whether the echo came; either way both operations have completed.
bool call_echo(Sleeper& endpoint, fi_addr_t echo, uint64_t round, size_t size) {
  const Bytes out = pattern(round, size);
  endpoint.listen(echo);
  endpoint.post_send(echo, out, round);
  bool echoed = false;
  for (int pending = 2; pending > 0; --pending) {
    const Completion completion = endpoint.sleep_for_completion();
    if (completion.op_context == &out) {
      if (completion.err != 0) fi_cancel(endpoint.ep.fid(), &endpoint.in);
    } else if (completion.err == 0) {
      EXPECT_TRUE(holds_pattern({endpoint.in.data(), completion.len}, completion.tag));
      echoed = completion.tag == round && completion.len == size;
      if (completion.tag == round) continue;
      endpoint.listen(echo);  // that was the late echo of a call that had failed on this side
      ++pending;
      if (pending == 2) fi_cancel(endpoint.ep.fid(), &endpoint.in);
    }
  }
  return echoed;
}

struct Sample {
  size_t resident;
  size_t descriptors;
};

void call_for(Rank& rank, std::chrono::milliseconds duration) {
  constexpr int kPeriods = 10;
  Sleeper endpoint({});
  rank.publish("caller", endpoint.name());
  const std::array echoes{endpoint.av.insert(rank.await("echo 1")),
                          endpoint.av.insert(rank.await("echo 2"))};
  std::mt19937 random(1);
  std::array<uint64_t, 2> echoed{};
  uint64_t round = 0;
  std::vector<Sample> peaks;
  std::cout << "period  calls  near echoes  far echoes  peak resident KiB  peak descriptors\n"
            << std::flush;
  const auto start = Clock::now();
  for (int period = 1; period <= kPeriods; ++period) {
    Sample& peak = peaks.emplace_back();
    for (const auto end = start + duration * period / kPeriods; Clock::now() < end; ++round) {
      const size_t size = random() % (kLargestEcho >> random() % 16);
      echoed[round % 2] += call_echo(endpoint, echoes[round % 2], round, size);
      std::this_thread::sleep_for(2ms);
      if (round % 16 != 0 && peak.resident != 0) continue;
      peak.resident = std::max(peak.resident, resident_bytes());
      peak.descriptors = std::max(peak.descriptors, Holdings::now().descriptors);
    }
    printf("%6d %6lu %12lu %11lu %18zu %17zu\n", period, round, echoed[0], echoed[1],
           peak.resident / kKiB, peak.descriptors);
    fflush(stdout);
  }

  for (const uint64_t count : echoed) EXPECT_GT(count, round / 8);
  EXPECT_GT(endpoint.stats().shm.rx_bytes, 0U);
  EXPECT_GT(endpoint.stats().net.retransmissions, 0U);
  const auto highest = [&](auto field, size_t from, size_t to) {
    size_t value = 0;
    for (size_t i = from; i < to; ++i) value = std::max(value, peaks[i].*field);
    return value;
  };
  const auto expect_flat = [&](auto field, size_t slack) {
    EXPECT_LE(highest(field, kPeriods / 2, kPeriods), highest(field, 0, kPeriods / 2) + slack);
  };
  expect_flat(&Sample::descriptors, 2);  // a dead neighbour's may overlap its successor's
  if (!kSanitized) expect_flat(&Sample::resident, 2 * kMiB);
}

TEST(MixedSoak, MemoryAndDescriptorsStayFlatUnderLossAndKills) {
  const std::chrono::seconds duration(env_number("NETSHM_SOAK_SECONDS", 5));
  const TwoHosts hosts;
  hosts.first.lose_packets(3);
  hosts.second.lose_packets(3);
  Job job(3);
  const auto start_echo = [&](int rank) {
    job.start(rank, echo_until_killed, rank == 1 ? &hosts.first : &hosts.second);
  };
  job.start(
      0, [&](Rank& rank) { call_for(rank, duration); }, &hosts.first);
  for (const int rank : {1, 2}) {
    start_echo(rank);
    job.await(numbered("echo", rank), Meanwhile::kIdle);
  }

  std::mt19937 random(2);
  int kills = 0;
  for (const auto end = Clock::now() + duration; Clock::now() < end; ++kills) {
    std::this_thread::sleep_for(200ms + random() % 400 * 1ms);
    const int rank = 1 + static_cast<int>(random() % 2);
    job.kill(rank);
    start_echo(rank);
  }
  job.join(0);
  std::cout << kills << " kills\n";
}

}  // namespace
}  // namespace fabtest
