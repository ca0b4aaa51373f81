#include "fabtests/api/sleeper.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

namespace fabtest {

int wait_descriptor(fid* object) {
  int fd = -1;
  FI_CHECK(fi_control(object, FI_GETWAIT, &fd));
  return fd;
}

bool readable(int fd, int timeout_ms) {
  pollfd watch{fd, POLLIN};
  return poll(&watch, 1, timeout_ms) == 1;
}

Fid<fid_wait> open_wait_set(Domain& domain) {
  Fid<fid_wait> set;
  fi_wait_attr attr{.wait_obj = FI_WAIT_FD};
  FI_CHECK(fi_wait_open(domain.fabric, &attr, set.out()));
  return set;
}

Sleeper::Sleeper(Rank& rank, SleepStyle style)
    : style_(style),
      wait_set_(style >= SleepStyle::kWaitSet ? open_wait_set(*domain_) : Fid<fid_wait>()),
      other(endpoint.av.insert(rank.gather_bytes(endpoint.name())[1 - rank.id()])) {
  fi_poll_attr attr{};
  FI_CHECK(fi_poll_open(*domain_, &attr, poll_set_.out()));
  FI_CHECK(fi_poll_add(poll_set_, endpoint.cq.fid(), 0));
  if (style == SleepStyle::kTrywaitEpoll) {
    epoll_ = epoll_create1(0);
    epoll_event event{.events = EPOLLIN};
    epoll_ctl(epoll_, EPOLL_CTL_ADD, wait_descriptor(endpoint.cq.fid()), &event);
  }
}

Sleeper::~Sleeper() {
  fi_poll_del(poll_set_, endpoint.cq.fid(), 0);
  if (epoll_ >= 0) close(epoll_);
}

Config Sleeper::config() {
  fi_cq_attr attr{.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_SET, .wait_set = wait_set_};
  if (style_ == SleepStyle::kBlockingRead) attr.wait_obj = FI_WAIT_UNSPEC;
  if (style_ == SleepStyle::kTrywaitEpoll) attr.wait_obj = FI_WAIT_FD;
  return {.cq = attr};
}

bool Sleeper::sleep(int timeout_ms) {
  if (style_ == SleepStyle::kWaitSet) return fi_wait(wait_set_, timeout_ms) != -FI_ETIMEDOUT;
  fid* watched = style_ == SleepStyle::kWaitSetPoll ? wait_set_.fid() : endpoint.cq.fid();
  const int result = fi_trywait(domain_->fabric, &watched, 1);
  if (result == -FI_EAGAIN) return true;
  FI_CHECK(result);
  if (style_ == SleepStyle::kWaitSetPoll) return readable(wait_descriptor(watched), timeout_ms);
  epoll_event event;
  return epoll_wait(epoll_, &event, 1, timeout_ms) != 0;
}

std::optional<fi_cq_tagged_entry> Sleeper::next(std::chrono::milliseconds limit) {
  const auto deadline = Clock::now() + limit;
  const int timeout_ms = static_cast<int>(limit.count());
  fi_cq_tagged_entry entry;
  ssize_t result = -FI_EAGAIN;
  while (result == -FI_EAGAIN && Clock::now() < deadline) {
    void* ready = nullptr;
    if (style_ == SleepStyle::kBlockingRead) {
      result = fi_cq_sread(endpoint.cq, &entry, 1, nullptr, timeout_ms);
    } else if (sleep(timeout_ms) && FI_CHECK(fi_poll(poll_set_, &ready, 1)) == 1) {
      result = fi_cq_read(endpoint.cq, &entry, 1);
    }
  }
  if (Clock::now() >= deadline) return std::nullopt;
  FI_CHECK(result);
  return entry;
}

fi_cq_tagged_entry Sleeper::next() {
  const auto entry = next(scaled(kPatience));
  if (!entry) throw Failure("a wake-up was lost");
  return *entry;
}

}  // namespace fabtest
