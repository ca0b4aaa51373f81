// Many peers, living and dead: what they cost in packets, memory and descriptors.
#include <sys/resource.h>

#include <list>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

const Config kSleeping{.cq = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD}};

// Each of so many new endpoints sends the server its name. Returns once they are killed.
RankBody clients(size_t count, const std::string& done) {
  return [=](Rank& rank) {
    allow_many_descriptors();
    const auto domain = std::make_shared<Domain>();
    const Bytes server = rank.await("server");
    std::list<Endpoint> endpoints;
    while (endpoints.size() < count) {
      Endpoint& client = endpoints.emplace_back(domain, Config{});
      const Bytes name = client.name();
      post_acknowledged_send(client, client.av.insert(server), name);
      fi_cq_tagged_entry entry;
      idle_until("the server", [&] { return fi_cq_read(client.cq, &entry, 1) == 1; });
    }
    rank.publish(done);
    for (;;) pause();
  };
}

// In each wave a process, as this rank, has so many clients call, and is then killed.
void call_and_die(Job& job, int rank, const Host& host, int waves, size_t each) {
  for (int wave = 0; wave < waves; ++wave) {
    job.start(rank, clients(each, numbered("wave", wave)), &host);
    job.await(numbered("wave", wave));
    job.kill(rank);
    usleep(250'000);
  }
}

// How many bytes this host sends in a second in which the endpoint sleeps.
uint64_t bytes_in_a_second(Endpoint& endpoint) {
  const uint64_t before = bytes_sent_on("eth0");
  fi_cq_tagged_entry entry;
  fi_cq_sread(endpoint.cq, &entry, 1, nullptr, 1000);
  return bytes_sent_on("eth0") - before;
}

TEST(NetCrowd, ThatIsAwaitedIsProbedAtABoundedRateAndItsDeathsAreFound) {
  constexpr size_t kPeers = kSanitized ? 200 : 500;
  constexpr size_t kProbeSize = 100;
  const TwoHosts hosts;
  Job job(2);
  const auto server = [](Rank& rank) {
    Endpoint endpoint(kSleeping);
    rank.publish("server", endpoint.name());
    Bytes nothing;
    for (size_t i = 0; i < kPeers; ++i)
      endpoint.post_receive(nothing, 1, endpoint.av.insert(endpoint.receive(256)));
    progress_for(300ms);
    EXPECT_LT(bytes_in_a_second(endpoint), 400 * kProbeSize);
    rank.publish("measured");
    for (size_t i = 0; i < kPeers; ++i) ASSERT_EQ(endpoint.cq.sleep_for_next().err, FI_ECONNRESET);
  };
  hosts.second.shell(
      "echo 0 >/proc/sys/net/ipv4/icmp_ratemask");  // so that each death is told at once
  job.start(0, server, &hosts.first);
  job.start(1, clients(kPeers, "called"), &hosts.second);
  job.await("measured");
  job.kill(1);
  job.join(0);
}

TEST(NetCrowd, OfDeadClientsIsForgottenAndCostsNothingMeanwhile) {
  constexpr size_t kEach = 100;
  constexpr int kWaves = 14;
  const TwoHosts hosts;
  Job job(2);
  const auto server = [](Rank& rank) {
    Endpoint endpoint(kSleeping);
    rank.publish("server", endpoint.name());
    Bytes name(256);
    for (size_t i = 0; i < kWaves * kEach; ++i) {
      endpoint.post_receive(name);
      endpoint.cq.sleep_for_next();
    }
    EXPECT_LT(endpoint.stats().net.peers, kWaves * kEach * 3 / 4);
    rank.await("gone", Meanwhile::kIdle);
    bytes_in_a_second(endpoint);
    EXPECT_LT(bytes_in_a_second(endpoint), 10'000U);
  };
  job.start(0, server, &hosts.first);
  call_and_die(job, 1, hosts.second, kWaves, kEach);
  job.publish("gone");
  job.join(0);
}

TEST(NetCrowd, OfCallersCostsAStoppedClientNothing) {
  const TwoHosts hosts;
  Job job(3);
  const auto server = [](Rank& rank) {
    Endpoint endpoint;
    rank.publish("server", endpoint.name());
    rank.await("done", Meanwhile::kIdle);
  };
  const auto patient = [](Rank& rank) {
    Endpoint endpoint;
    const fi_addr_t to = endpoint.av.insert(rank.await("server"));
    const Bytes nothing;
    for (const char* event : {"known", "done"}) {
      post_acknowledged_send(endpoint, to, nothing);
      endpoint.cq.wait(&nothing);
      rank.publish(event);
      rank.await("resumed", Meanwhile::kIdle);
    }
  };
  job.start(0, server, &hosts.first);
  job.start(1, patient, &hosts.second);
  job.await("known");
  job.stop(1);
  call_and_die(job, 2, hosts.second, 9, 100);
  job.resume(1);
  job.publish("resumed");
  job.join(1);
  job.join(0);
}

TEST(MixedCrowd, LeavesTheProgramHalfOfItsDescriptors) {
  constexpr size_t kLimit = 512;
  constexpr size_t kOwn = 8;
  constexpr size_t kPeers = 64;
  const auto program = [](Rank& rank) {
    const size_t before = Holdings::now().descriptors;
    const rlimit limit{kLimit, kLimit};
    setrlimit(RLIMIT_NOFILE, &limit);
    Endpoint first;
    for (size_t i = 0; i < kPeers; ++i) first.av.insert(rank.await(numbered("name", i)));
    std::list<Endpoint> endpoints;
    const Bytes nothing;
    while (endpoints.size() < kOwn) {
      Endpoint& endpoint = endpoints.emplace_back(first, Config{});
      for (fi_addr_t to = 0; to < kPeers; ++to) post_acknowledged_send(endpoint, to, nothing);
      first.cq.drain(kPeers);
    }
    EXPECT_GT(endpoints.front().stats().shm.peers, 0U);
    EXPECT_LE(Holdings::now().descriptors - before, kLimit / 2);
    rank.publish("done");
  };
  run_ranks(2, [&](Rank& rank) {
    if (rank.id() == 0) return program(rank);
    allow_many_descriptors();
    Endpoint first;
    std::list<Endpoint> peers;
    for (size_t i = 0; i < kPeers; ++i)
      rank.publish(numbered("name", i), peers.emplace_back(first, Config{}).name());
    rank.await("done", Meanwhile::kDoze);
  });
}

}  // namespace
}  // namespace fabtest
