// The ways in which an application sleeps until its CQ has something.
#pragma once

#include "fabtests/api/common.hpp"

namespace fabtest {

enum class SleepStyle {
  kBlockingRead,  // fi_cq_sread
  kTrywaitEpoll,  // fi_trywait, epoll_wait, fi_poll, read
  kWaitSet,       // fi_wait, fi_poll, read
  kWaitSetPoll,   // fi_trywait on the wait set, poll, fi_poll, read
};

inline constexpr std::array kSleepStyles = {SleepStyle::kBlockingRead, SleepStyle::kTrywaitEpoll,
                                            SleepStyle::kWaitSet, SleepStyle::kWaitSetPoll};

int wait_descriptor(fid* object);
bool readable(int fd, int timeout_ms = 0);

Fid<fid_wait> open_wait_set(Domain& domain);

// An endpoint that is connected to the other rank, and that never spins.
class Sleeper {
 public:
  Sleeper(Rank& rank, SleepStyle style);
  ~Sleeper();

  // A sleep that lasts to the limit gives nothing, even if a completion is there by then.
  std::optional<fi_cq_tagged_entry> next(std::chrono::milliseconds limit);
  fi_cq_tagged_entry next();

 private:
  bool sleep(int timeout_ms);
  Config config();

  SleepStyle style_;
  std::shared_ptr<Domain> domain_ = std::make_shared<Domain>();
  Fid<fid_wait> wait_set_;
  Fid<fid_poll> poll_set_;
  int epoll_ = -1;

 public:
  Endpoint endpoint{domain_, config()};
  fi_addr_t other;
};

}  // namespace fabtest
