// What the processes of the soak have in common.
#pragma once

#include <algorithm>
#include <atomic>

#include "fabtests/faults/scenes.hpp"

namespace fabtest::soak {

inline constexpr size_t kServers = 2;  // a neighbour of the caller, and one across a lossy link
inline constexpr size_t kPorts = 3;    // the caller's endpoints
inline constexpr size_t kLanes = 4;    // the caller's threads that make calls
inline constexpr size_t kLargestCall = 512 * kKiB;

// The test records here what it does to the servers, so that the caller can tell an error or a
// delay that has a cause from one that has none. It lives in memory that all of them share.
struct Stage {
  struct Server {
    std::atomic<uint64_t> life;  // rises before a kill, and again when the successor is up
    std::atomic<Clock::time_point> disturbed_until;  // by a stop or a restart
    std::atomic<uint64_t> region_key;

    bool up() const { return life % 2 == 1; }
  };

  std::array<Server, kServers> servers;
  std::array<std::atomic<Clock::time_point>, kLanes> last_success;  // when that call began
  std::atomic<bool> stuck;  // every process then describes its endpoints
  std::atomic<bool> calls_end;
  std::atomic<bool> servers_end;
};

// Regions are addressed by offset and have our own keys, so each life of a server looks alike.
inline Config sleeping(Config config) {
  config.mr_mode = 0;
  config.threading = FI_THREAD_SAFE;
  config.cq.wait_obj = FI_WAIT_FD;
  return config;
}

// The bodies of the ranks.
void run_caller(Rank& rank, Stage& stage);
void run_server(Rank& rank, Stage& stage, size_t index);

}  // namespace fabtest::soak
