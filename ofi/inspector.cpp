#include "ofi/inspector.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "core/unix_socket.hpp"
#include "ofi/endpoint/endpoint_core.hpp"

namespace netshm {
namespace {

// The progress thread has other duties, so a slow reader is cut off.
constexpr timeval kInspectionPatience{.tv_sec = 0, .tv_usec = 100'000};

std::string fields_of(const char* path, const netshm_path_stats& s) {
  return text(
      " {0}.tx_messages={1} {0}.tx_bytes={2} {0}.rx_messages={3} {0}.rx_bytes={4}"
      " {0}.direct_bytes={5} {0}.retransmissions={6} {0}.rtt_ns={7} {0}.peers={8}",
      path, s.tx_messages, s.tx_bytes, s.rx_messages, s.rx_bytes, s.direct_bytes, s.retransmissions,
      s.rtt_ns, s.peers);
}

std::string heading_of(const EndpointCore& core, size_t context) {
  return text("entry={} address={} context={}", core.entry_name(), core.name(), context);
}

std::string statistics_line(const EndpointCore& core, size_t context) {
  const netshm_stats s = core.ctx(context).statistics();
  return heading_of(core, context) + fields_of("net", s.net) + fields_of("shm", s.shm) +
         text(" unexpected_messages={} unexpected_bytes={} pending_sends={} posted_receives={}",
              s.unexpected_messages, s.unexpected_bytes, s.pending_sends, s.posted_receives);
}

void report_use(const EndpointCore& core) {
  const std::string& path = core.domain().settings().report_file;
  if (path.empty()) return;
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK));
  const std::string line = text("{} {}\n", getpid(), core.entry_name());
  if (!file || write(file.get(), line.data(), line.size()) < 0) {
    log::info("FI_NET_REPORT={} cannot be written: {}", path, error_name(errno));
  }
}

class Registry final : Scheduler::Client {
 public:
  void add(EndpointCore& core) {
    const std::lock_guard membership(membership_mutex_);
    {
      const std::lock_guard guard(mutex_);
      cores_.push_back(&core);
    }
    if (!std::exchange(reported_, true)) report_use(core);
    if (listener_) return;
    listener_ = unix_socket::listen_at(text("netshm-inspect.{}", getpid()), SOCK_STREAM);
    thread_ = &ProgressThread::instance();
    thread_->add(*this);
    thread_->watch(*this, listener_.get(), true);
  }

  void remove(EndpointCore& core) {
    const std::lock_guard membership(membership_mutex_);
    {
      const std::lock_guard guard(mutex_);
      std::erase(cores_, &core);
    }
    if (!cores_.empty()) return;
    if (thread_) std::exchange(thread_, nullptr)->remove(*this);
    listener_ = {};
  }

  template <class Visit>
  void for_each_context(Visit&& visit) {
    const std::lock_guard guard(mutex_);
    for (const EndpointCore* core : cores_) {
      for (size_t context = 0; context < core->contexts(); ++context) visit(*core, context);
    }
  }

 private:
  void on_tick(Time /*now*/) override {
    ProgressThread::instance().watch(*this, listener_.get(), true);
  }

  void on_readable(int /*fd*/) override {
    // The pause keeps a flood of callers, or a lack of descriptors, from occupying the progress
    // thread.
    ProgressThread::instance().schedule(*this, Clock::now() + 10ms);
    const Descriptor caller(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!caller) return;
    const uid_t user = unix_socket::credentials_of(caller).uid;
    if (user != 0 && user != geteuid()) return;
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
      setsockopt(caller.get(), SOL_SOCKET, option, &kInspectionPatience, sizeof(timeval));
    }
    char question = 0;
    if (recv(caller.get(), &question, 1, 0) != 1) return;
    std::string answer = question == 's' ? "netshm-stats 1\n" : "";
    for_each_context([&](const EndpointCore& core, size_t context) {
      if (question == 's') answer += statistics_line(core, context) + '\n';
      if (question == 'd')
        answer += heading_of(core, context) + '\n' + core.ctx(context).describe();
    });
    send(caller.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
  }

  std::mutex membership_mutex_;  // taken before the progress thread's; mutex_ after it
  std::mutex mutex_;
  std::vector<EndpointCore*> cores_;
  Descriptor listener_;
  ProgressThread* thread_ = nullptr;
  bool reported_ = false;
};

}  // namespace

void Inspector::add(EndpointCore& core) noexcept {
  try {
    per_process<Registry>().add(core);
  } catch (const std::exception& error) {
    log::info("netshm top cannot see this process: {}", error.what());
  }
}

void Inspector::withdraw(EndpointCore& core) noexcept {
  succeeds([&] {
    per_process<Registry>().remove(core);
    if (!core.domain().settings().log_statistics) return;
    for (size_t i = 0; i < core.contexts(); ++i) log::warn("{}", statistics_line(core, i));
  });
}

}  // namespace netshm
