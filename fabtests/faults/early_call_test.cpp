// A client calls a server on its own host a moment before that is up, or while it restarts. On
// `net;shm` the call can then only take the NIC, and the pair comes to have two channels.
#include <thread>

#include "fabtests/faults/scenes.hpp"

namespace fabtest {
namespace {

constexpr uint64_t kHello = 1ULL << 40;
constexpr int kClient = 0;
constexpr int kServer = 1;

using Talk = std::function<void(Rank&, Endpoint&, fi_addr_t peer)>;

void call_early(Rank& rank, bool knew_an_earlier_life, const Talk& talk) {
  Endpoint endpoint(at_port("7001"));
  rank.publish("client", endpoint.name());
  const fi_addr_t server = endpoint.av.insert(rank.await("server", Meanwhile::kDoze));
  if (knew_an_earlier_life) endpoint.send(server, {}, kHello);
  rank.publish("called once");
  rank.await("down", Meanwhile::kDoze);
  doze_for(20ms);
  rank.publish("calling");
  send_until_it_arrives(endpoint, server, kHello);
  endpoint.receive(0, kHello);
  talk(rank, endpoint, server);
}

void come_up_late(Rank& rank, const Talk& talk) {
  const auto domain = std::make_shared<Domain>(at_port("7000"));
  rank.publish("down");
  rank.await("calling", Meanwhile::kIdle);
  std::this_thread::sleep_for(40ms);
  Endpoint endpoint(domain, {});
  const fi_addr_t client = endpoint.av.insert(rank.await("client"));
  endpoint.send(client, {}, kHello);  // most likely before the client's call is repeated
  endpoint.receive(0, kHello);
  talk(rank, endpoint, client);
}

void start_early_call(Job& job, bool knew_an_earlier_life, const Talk& talk) {
  job.start(kServer, [](Rank& rank) {
    const Endpoint endpoint(at_port("7000"));
    rank.publish("server", endpoint.name());
    rank.await("never", Meanwhile::kDoze);
  });
  job.start(kClient, [&](Rank& rank) { call_early(rank, knew_an_earlier_life, talk); });
  job.await("called once");
  job.kill(kServer);
  job.start(kServer, [&](Rank& rank) { come_up_late(rank, talk); });
}

// The side that stays has a directed receive posted when the other is killed.
void lose_one_side(int victim, bool restarts) {
  const auto talk = [&](Rank& rank, Endpoint& endpoint, fi_addr_t peer) {
    rank.publish(numbered("talked", rank.id()));
    if (rank.id() == victim) rank.await("never", Meanwhile::kDoze);
    Bytes in(8);
    endpoint.post_receive(in, 0, peer);
    rank.publish("posted");
    rank.await("killed", Meanwhile::kDoze);
    EXPECT_NE(endpoint.cq.outcome(&in, 2 * kDeathNotice).err, 0);
  };
  Job job(2);
  start_early_call(job, false, talk);
  job.await(numbered("talked", victim));
  job.await("posted");
  job.kill(victim);
  if (restarts) {
    job.start(victim, [&](Rank& rank) {
      Endpoint endpoint(at_port(victim == kServer ? "7000" : "7001"));
      const Bytes peer = rank.await(victim == kServer ? "client" : "server");
      endpoint.post_send(endpoint.av.insert(peer), {}, kHello);
      rank.await("never", Meanwhile::kDoze);
    });
  }
  job.publish("killed");
  job.join(1 - victim);
}

TEST(EarlyCall, LeavesNoChannelThatHidesADeath) {
  SideBySide cases;
  for (const int victim : {kClient, kServer}) {
    for (const bool restarts : {false, true}) {
      cases.start(numbered("victim", victim) + numbered(", restarts", restarts),
                  [&] { lose_one_side(victim, restarts); });
    }
  }
  cases.join();
}

// Both sides send numbered messages of every protocol, so that the move comes in mid-stream.
class NumberedStream {
 public:
  NumberedStream(Endpoint& endpoint, fi_addr_t peer) : endpoint_(endpoint), peer_(peer) {}

  // The next burst is sent before this one is received, so the pair is never idle.
  void step() {
    for (; sent_ < received_ + 2 * kSizes.size(); ++sent_) {
      endpoint_.post_send(peer_, out_.emplace_back(message(sent_)), sent_);
    }
    receive_burst();
  }

  void receive_burst() {
    for (size_t i = 0; i < kSizes.size(); ++i, ++received_) {
      Bytes in(kSizes.back());
      FI_POST(fi_trecv(endpoint_.ep, in.data(), in.size(), nullptr, peer_, 0, kHello - 1, &in));
      const Completion arrival = endpoint_.cq.wait(&in);
      in.resize(arrival.len);
      if (arrival.tag != received_ || in != message(received_)) {
        throw Failure(numbered("message", arrival.tag) + numbered(" came in place of", received_));
      }
      endpoint_.cq.wait(&out_.front());
      out_.pop_front();
    }
  }

 private:
  static constexpr std::array<size_t, 5> kSizes{8, 3000, 8, 12 * kKiB, 300 * kKiB};
  static Bytes message(uint64_t number) { return pattern(number, kSizes[number % kSizes.size()]); }

  Endpoint& endpoint_;
  fi_addr_t peer_;
  std::deque<Bytes> out_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
};

void stream_until_on_shm(Rank& rank, Endpoint& endpoint, fi_addr_t peer) try {
  constexpr uint64_t kPending = kHello + 1;
  const Bytes pending = pattern(kPending, kRendezvous);  // is offered before the move, taken after
  endpoint.post_send(peer, pending, kPending);

  NumberedStream stream(endpoint, peer);
  const auto both_left_the_nic = [&] {
    const uint64_t before = endpoint.stats().net.tx_messages;
    stream.step();
    const auto left = rank.gather(int{endpoint.stats().net.tx_messages == before});
    return left[0] + left[1] == 2;
  };
  doze_until("the pair to move to shared memory", both_left_the_nic, 5s);
  const uint64_t on_the_nic = endpoint.stats().net.tx_messages;
  for (int i = 0; i < 10; ++i) stream.step();
  stream.receive_burst();
  EXPECT_GT(endpoint.stats().shm.tx_messages, 0U);
  EXPECT_EQ(endpoint.stats().net.tx_messages, on_the_nic);

  EXPECT_TRUE(holds_pattern(endpoint.receive(kRendezvous, kPending), kPending));
  endpoint.cq.wait(&pending);
  rank.barrier();
} catch (const Failure& failure) {
  throw Failure(failure.what() + ("\n" + endpoint.describe()));
}

TEST(MixedEarlyCall, MovesToSharedMemoryInOrder) {
  SideBySide cases;
  for (const bool restart : {false, true}) {
    cases.start(restart ? "during a restart" : "before the start", [&] {
      Job job(2);
      const Talk talk = stream_until_on_shm;
      start_early_call(job, restart, talk);
      job.join();
    });
  }
  cases.join();
}

}  // namespace
}  // namespace fabtest
