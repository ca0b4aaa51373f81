// An endpoint, and a way to wait for its completions. No wait has a timeout, which would hide a
// lost wake-up: the caller's watchdog is what ends one that is stuck.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "fabtests/faults/soak/stage.hpp"

namespace fabtest::soak {

// Gives nothing if fi_cq_signal woke it.
std::optional<Completion> sleep_in_sread(Cq& cq);

class Port : public Endpoint {
 public:
  enum class Style {
    kReaper,  // a thread sleeps in fi_cq_sread, and hands completions to those that share the port
    kEventLoop,  // the one user sleeps in poll()
    kSpinFirst,  // the one user polls for a moment, and then sleeps in fi_cq_sread
  };

  Port(const Config& config, Style style);
  ~Port();

  // The next completion of any of these operations. If a send that had completed was lost, and so
  // there are more such `losses` than the caller knows of, it gets an entry without a context.
  Completion await(const std::set<const void*>& contexts, size_t& losses);

  std::array<fi_addr_t, kServers> servers{};

 private:
  void reap();
  void sleep_in_poll();
  Completion next();

  const Style style_;
  std::mutex mutex_;
  std::condition_variable reaped_;
  std::map<const void*, Completion> completions_;
  size_t losses_ = 0;
  std::atomic<bool> closing_;
  std::thread reaper_;
};

}  // namespace fabtest::soak
