#include "fabtests/faults/soak/port.hpp"

#include <poll.h>

namespace fabtest::soak {

static bool is_loss(const Completion& completion) {
  return completion.err != 0 && !completion.op_context;
}

std::optional<Completion> sleep_in_sread(Cq& cq) {
  fi_cq_tagged_entry entry{};
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  const ssize_t result = fi_cq_sreadfrom(cq, &entry, 1, &source, nullptr, -1);
  if (result == 1) return Completion{entry, source};
  if (result == -FI_EAVAIL) return cq.poll();
  if (result != -FI_EAGAIN && result != -FI_EINTR) FI_CHECK(result);
  return std::nullopt;
}

Port::Port(const Config& config, Style style) : Endpoint(sleeping(config)), style_(style) {
  if (style == Style::kReaper) reaper_ = std::thread(&Port::reap, this);
}

Port::~Port() {
  if (!reaper_.joinable()) return;
  closing_ = true;
  fi_cq_signal(cq);
  reaper_.join();
}

void Port::reap() {
  while (!closing_) {
    const std::optional<Completion> completion = sleep_in_sread(cq);
    if (!completion) continue;
    const std::lock_guard guard(mutex_);
    if (is_loss(*completion)) {
      ++losses_;
    } else {
      EXPECT_TRUE(completions_.emplace(completion->op_context, *completion).second)
          << "an operation completed twice";
    }
    reaped_.notify_all();
  }
}

void Port::sleep_in_poll() {
  pollfd wait_object{.events = POLLIN};
  fid* queue = cq.fid();
  FI_CHECK(fi_control(queue, FI_GETWAIT, &wait_object.fd));
  if (fi_trywait(domain.fabric, &queue, 1) == 0) poll(&wait_object, 1, -1);
}

Completion Port::await(const std::set<const void*>& contexts, size_t& losses) {
  if (style_ != Style::kReaper) {
    Completion completion = next();
    if (!is_loss(completion) && !contexts.contains(completion.op_context))
      throw Failure("an operation completed twice");
    return completion;
  }
  for (std::unique_lock guard(mutex_);; reaped_.wait(guard)) {
    for (const void* context : contexts) {
      if (const auto found = completions_.extract(context)) return found.mapped();
    }
    if (std::exchange(losses, losses_) != losses_) return {};
  }
}

Completion Port::next() {
  const auto spin_until = Clock::now() + 100us;
  std::optional<Completion> completion;
  while (!completion && !(completion = cq.poll())) {
    if (style_ == Style::kEventLoop) {
      sleep_in_poll();
    } else if (Clock::now() > spin_until) {
      completion = sleep_in_sread(cq);
    }
  }
  return *completion;
}

}  // namespace fabtest::soak
