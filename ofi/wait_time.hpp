// FI_NET_TIME_WAITS: how long the application has waited for its peers.
//
// A thread waits while it is in a blocking call, and between two polls that find nothing, if it has
// hardly run between them. What it does in its own epoll_wait is not seen.
#pragma once

#include "core/base/clock.hpp"

namespace netshm::wait_time {

bool is_measured() noexcept;
/// That of the thread that has waited longest.
Duration longest();

/// A poll has found nothing. `worked` says whether anything was sent or received since the last.
void on_empty_poll(bool worked);

/// Its own life counts as a wait.
class Span {
 public:
  explicit Span(bool counts = true) : start_(counts && is_measured() ? Clock::now() : kNever) {}
  Span(const Span&) = delete;
  ~Span() {
    if (start_ != kNever) end();
  }

 private:
  void end() const;

  const Time start_;
};

}  // namespace netshm::wait_time
