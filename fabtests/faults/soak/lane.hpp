// One thread's calls, of random kinds and sizes. Each is checked, and so is the cause of each
// error.
#pragma once

#include <random>

#include "fabtests/faults/soak/port.hpp"

namespace fabtest::soak {

class Lane {
 public:
  Lane(Stage& stage, size_t id, Port& port, std::vector<size_t> servers);

  // Until the stage ends the calls. It throws on wrong bytes, and on an error without a cause.
  void run();

  // These are for any thread.
  uint64_t calls() const { return calls_; }
  uint64_t errors() const { return errors_; }
  // For how long the present call has run while nothing was done to its server.
  Clock::duration waited() const;

 private:
  using Error = std::optional<Completion>;

  // What we know of a server.
  struct Acquaintance {
    uint64_t life = 1;                  // the last that answered, or that we know to have ended
    std::optional<uint64_t> count = 0;  // of our atomics in that life
  };

  Error call(size_t size);
  Error echo(size_t size, bool from_anybody);
  Error write_and_read(size_t size);
  Error increment();
  Completion await(const std::set<const void*>& contexts);
  Error finish(const Bytes& operation);
  void judge(const Completion& error);

  fi_addr_t address() const { return port_.servers.at(server_); }
  Remote own_part(size_t offset) const;
  bool same_life() const { return stage_.servers.at(server_).life == life_; }

  Stage& stage_;
  const size_t id_;
  Port& port_;
  size_t losses_ = 0;  // of the port, that we have heard of
  const std::vector<size_t> servers_;
  std::mt19937 random_;
  std::array<Acquaintance, kServers> known_;
  Bytes in_ = Bytes(kLargestCall);

  uint64_t life_ = 0;  // of the server, when the present call began
  std::atomic<size_t> server_;
  std::atomic<Clock::time_point> began_{Clock::time_point::max()};
  std::atomic<uint64_t> calls_;
  std::atomic<uint64_t> errors_;
};

}  // namespace fabtest::soak
