// One long-lived process calls a neighbour on its host and a server across a lossy link. Phases of
// calm, of stops and of kills take turns, and in every other cycle the link drops UDP and resets
// TCP connections. Any slow call fails the test, and so does any error that no kill explains, or
// growth in memory or descriptors. NETSHM_SOAK_SECONDS sets the length.
#include <sys/mman.h>

#include <iostream>
#include <random>
#include <thread>

#include "fabtests/faults/soak/stage.hpp"

namespace fabtest::soak {
namespace {

constexpr int kCallerRank = kServers;
constexpr const char* kOnlyTcpAndThatBadly =
    "meta l4proto udp drop;"
    "tcp flags & (syn | rst) == 0 numgen random mod 500 == 0 reject with tcp reset";

class Director {
 public:
  Director() {
    hosts_.first.lose_packets(3);
    hosts_.second.lose_packets(3);
    job_.start(
        kCallerRank, [&](Rank& rank) { run_caller(rank, stage_); }, &hosts_.first);
    for (int server = 0; server < kCallerRank; ++server) start(server);
    await_recovery();
  }
  ~Director() { munmap(&stage_, sizeof stage_); }

  // Every phase comes at least once, however short the run.
  void run(std::chrono::milliseconds length) {
    const auto phase = std::min<Clock::duration>(length / 6, 10s);
    const auto end = Clock::now() + length;
    for (int cycle = 0; cycle < 2 || Clock::now() < end; ++cycle) {
      if (cycle > 0)
        hosts_.second.shell(cycle % 2 ? firewall(kOnlyTcpAndThatBadly) : kRemoveFirewall);
      for (const auto event : {&Director::kill, &Director::rest, &Director::stop}) {
        const auto phase_end = Clock::now() + phase;
        do {
          (this->*event)(static_cast<int>(events_++ % kServers));
          await_recovery();
          pause(100ms);
        } while (Clock::now() < phase_end);
      }
    }
    stage_.calls_end = true;
    job_.join(kCallerRank);
    stage_.servers_end = true;
    job_.join();
    std::cout << kills_ << " kills, " << stops_ << " stops\n";
  }

 private:
  void start(int server) {
    job_.start(
        server, [&](Rank& rank) { run_server(rank, stage_, server); },
        server == 0 ? &hosts_.first : &hosts_.second);
  }

  void rest(int /*server*/) { pause(200ms); }

  void stop(int server) {
    stage_.servers.at(server).disturbed_until = Clock::time_point::max();
    job_.stop(server);
    pause(400ms);
    job_.resume(server);
    stage_.servers.at(server).disturbed_until = Clock::now();
    ++stops_;
  }

  // Now and then the successor is too late for calls that wait for it to come up.
  void kill(int server) {
    Stage::Server& victim = stage_.servers.at(server);
    victim.disturbed_until = Clock::time_point::max();
    ++victim.life;
    job_.kill(server);
    pause(random_() % 8 == 0 ? 1000ms : 20ms);
    start(server);
    job_.await("a restart", [&] { return victim.up(); });
    ++kills_;
  }

  // Otherwise the next kill could rescue a call that is stuck.
  void await_recovery() {
    const auto now = Clock::now();
    job_.await("a success in every lane", [&] {
      return std::ranges::all_of(stage_.last_success,
                                 [&](auto& began) { return began.load() > now; });
    });
  }

  void pause(std::chrono::milliseconds longest) {
    std::this_thread::sleep_for(random_() % (longest / 1us) * 1us);
  }

  Stage& stage_ =
      *new (mmap(nullptr, sizeof(Stage), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          Stage{};
  const TwoHosts hosts_;
  Job job_{kServers + 1};
  std::mt19937 random_{1};
  uint64_t events_ = 0;
  uint64_t kills_ = 0;
  uint64_t stops_ = 0;
};

TEST(MixedSoak, NoCallIsSlowNoErrorLacksACauseAndNothingGrows) {
  Director().run(std::chrono::seconds(env_number("NETSHM_SOAK_SECONDS", 5)));
}

}  // namespace
}  // namespace fabtest::soak
