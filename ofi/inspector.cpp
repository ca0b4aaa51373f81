#include "ofi/inspector.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "core/unix_socket.hpp"
#include "ofi/endpoint/station.hpp"

namespace netshm {
namespace {

// The keeper has other duties, so a slow reader is cut off.
constexpr timeval kInspectionPatience{.tv_sec = 0, .tv_usec = 100'000};

std::string fields_of(const char* path, const netshm_path_stats& s) {
  return text(
      " {0}.tx_messages={1} {0}.tx_bytes={2} {0}.rx_messages={3} {0}.rx_bytes={4}"
      " {0}.direct_bytes={5} {0}.retransmissions={6} {0}.rtt_ns={7} {0}.peers={8}",
      path, s.tx_messages, s.tx_bytes, s.rx_messages, s.rx_bytes, s.direct_bytes, s.retransmissions,
      s.rtt_ns, s.peers);
}

std::string heading_of(const Station& station, size_t context) {
  return text("entry={} address={} context={}", station.entry_name(), station.name(), context);
}

std::string statistics_line(const Station& station, size_t context) {
  const netshm_stats s = station.engine(context).statistics();
  return heading_of(station, context) + fields_of("net", s.net) + fields_of("shm", s.shm) +
         text(" unexpected_messages={} unexpected_bytes={} pending_sends={} posted_receives={}",
              s.unexpected_messages, s.unexpected_bytes, s.pending_sends, s.posted_receives);
}

void report_use(const Station& station) {
  const std::string& path = station.domain().settings().report_file;
  if (path.empty()) return;
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK));
  const std::string line = text("{} {}\n", getpid(), station.entry_name());
  if (!file || write(file.get(), line.data(), line.size()) < 0) {
    log::info("FI_NET_REPORT={} cannot be written: {}", path, error_name(errno));
  }
}

class Registry final : ProgressThread::Client {
 public:
  void add(Station& station) {
    const std::lock_guard membership(membership_mutex_);
    {
      const std::lock_guard guard(mutex_);
      stations_.push_back(&station);
    }
    if (!std::exchange(reported_, true)) report_use(station);
    if (listener_) return;
    listener_ = unix_socket::listen_at(text("netshm-inspect.{}", getpid()), SOCK_STREAM);
    keeper_ = &ProgressThread::instance();
    keeper_->add(*this);
    keeper_->watch(*this, listener_.get(), true);
  }

  void remove(Station& station) {
    const std::lock_guard membership(membership_mutex_);
    {
      const std::lock_guard guard(mutex_);
      std::erase(stations_, &station);
    }
    if (!stations_.empty()) return;
    if (keeper_) std::exchange(keeper_, nullptr)->remove(*this);
    listener_ = {};
  }

  template <class Visit>
  void for_each_context(Visit&& visit) {
    const std::lock_guard guard(mutex_);
    for (const Station* station : stations_) {
      for (size_t context = 0; context < station->contexts(); ++context) visit(*station, context);
    }
  }

 private:
  void run(Time /*now*/) override {
    ProgressThread::instance().watch(*this, listener_.get(), true);
  }

  void on_ready(int /*fd*/) override {
    // The pause keeps a flood of callers, or a lack of descriptors, from occupying the keeper.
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
    for_each_context([&](const Station& station, size_t context) {
      if (question == 's') answer += statistics_line(station, context) + '\n';
      if (question == 'd')
        answer += heading_of(station, context) + '\n' + station.engine(context).describe();
    });
    send(caller.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
  }

  std::mutex membership_mutex_;  // taken before the keeper's; mutex_ after it
  std::mutex mutex_;
  std::vector<Station*> stations_;
  Descriptor listener_;
  ProgressThread* keeper_ = nullptr;
  bool reported_ = false;
};

}  // namespace

void Inspector::enrol(Station& station) noexcept {
  try {
    per_process<Registry>().add(station);
  } catch (const std::exception& error) {
    log::info("netshm top cannot see this process: {}", error.what());
  }
}

void Inspector::withdraw(Station& station) noexcept {
  succeeds([&] {
    per_process<Registry>().remove(station);
    if (!station.domain().settings().log_statistics) return;
    for (size_t i = 0; i < station.contexts(); ++i) log::warn("{}", statistics_line(station, i));
  });
}

void Inspector::drain_all() noexcept {
  succeeds([] {
    per_process<Registry>().for_each_context([](const Station& station, size_t context) {
      Engine& engine = station.engine(context);
      // The application's buffers and queues may be gone by now.
      engine.disown(true);
      engine.disown(false);
      engine.drain();
    });
  });
}

}  // namespace netshm
