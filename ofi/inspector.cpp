#include "ofi/inspector.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <optional>

#include "core/monitor/monitor.hpp"
#include "core/os/unix_socket.hpp"
#include "engine/progress_thread.hpp"

namespace netshm {
namespace {

// The progress thread has other duties, so it never blocks on the caller or on a context's lock. It
// comes back to an inspection at this interval.
constexpr Duration kInspectionStep = 2ms;
constexpr Duration kPatienceWithContext = 500ms;  // then the answer omits a locked context
constexpr Duration kLongestInspection = 1s;
constexpr Duration kPatienceAtEnd = 20ms;
constexpr Duration kPauseForMonitor = 250ms;  // until `netshm run` has answered our call
// This keeps a flood of callers, or a lack of descriptors, from occupying the thread.
constexpr Duration kPauseBetweenInspections = 10ms;

void report_use(const InspectedEndpoint& endpoint) {
  const std::string& path = endpoint.settings.report_file;
  if (path.empty()) return;
  const Descriptor file = Descriptor::open(
      [&] { return open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK); });
  const std::string line = text("{} {}\n", getpid(), endpoint.entry);
  if (!file || write(file.get(), line.data(), line.size()) < 0) {
    log::info("FI_NET_REPORT={} cannot be written: {}", path, error_name(errno));
  }
}

/// A context whose lock is not to be had in time is left out: at exit, its holder may never run.
void tell_of_end(const InspectedEndpoint& endpoint) {
  if (!monitor::is_open()) return;
  for (size_t i = 0; i < endpoint.contexts.size(); ++i) {
    const Lock::Attempt locked(endpoint.contexts[i]->lock(), kPatienceAtEnd);
    if (locked) monitor::tell("totals", monitor::Often::always, "{}", statistics_line(endpoint, i));
  }
  monitor::tell("closed", monitor::Often::always, "address={}", endpoint.address);
}

class Registry final : Scheduler::Client {
 public:
  void add(const InspectedEndpoint& endpoint) {
    const std::lock_guard membership(membership_mutex_);
    {
      const std::lock_guard guard(mutex_);
      endpoints_.push_back(&endpoint);
    }
    monitor::open();  // for a forked child that has not called fi_getinfo
    monitor::tell("enabled", monitor::Often::always, "{}", heading_of(endpoint, 0));
    if (!std::exchange(reported_, true)) report_use(endpoint);
    if (listener_) return;
    listener_ = unix_socket::listen_at(text("netshm-inspect.{}", getpid()), SOCK_STREAM);
    thread_ = &ProgressThread::instance();
    thread_->add(*this);
    thread_->watch(*this, listener_.get(), true);
    if (!monitor::flush(0s)) thread_->schedule(*this, Clock::now() + kPauseForMonitor);
  }

  void remove(const InspectedEndpoint& endpoint) {
    const std::lock_guard membership(membership_mutex_);
    {
      const std::lock_guard guard(mutex_);
      std::erase(endpoints_, &endpoint);
    }
    if (!exiting_) tell_of_end(endpoint);
    if (!endpoints_.empty()) return;
    monitor::flush();
    if (thread_) std::exchange(thread_, nullptr)->remove(*this);
    listener_ = {};
    inspection_.reset();
  }

 private:
  struct Inspection {
    Descriptor caller;
    Time began = Clock::now();
    char question = 0;
    std::optional<std::string> unsent;
  };

  void on_readable(int /*fd*/) override {
    ProgressThread::instance().schedule(*this, Clock::now() + kInspectionStep);
    Descriptor caller = unix_socket::accept_from(listener_);
    if (caller &&
        (unix_socket::credentials_of(caller).uid == 0 || unix_socket::same_user(caller))) {
      inspection_ = Inspection{std::move(caller)};
    }
  }

  void on_tick(Time now) override {
    ProgressThread& thread = ProgressThread::instance();
    if (!monitor::flush(0s)) thread.schedule(*this, now + kPauseForMonitor);
    if (!inspection_) return thread.watch(*this, listener_.get(), true);
    const Duration age = now - inspection_->began;
    if (age >= kLongestInspection || !advance(*inspection_, age)) inspection_.reset();
    thread.schedule(*this, now + (inspection_ ? kInspectionStep : kPauseBetweenInspections));
  }

  /// The application has left endpoints open.
  Time on_exit(Time /*deadline*/) override {
    if (exiting_.exchange(true)) return kNever;
    monitor::tell("exit", monitor::Often::once, "by_signal={:d}",
                  ProgressThread::instance().is_stopped_by_signal());
    const std::lock_guard guard(mutex_);
    for (const InspectedEndpoint* endpoint : endpoints_) tell_of_end(*endpoint);
    monitor::flush();
    return kNever;
  }

  /// Returns whether there is more to do.
  bool advance(Inspection& inspection, Duration age) {
    auto& [caller, began, question, unsent] = inspection;
    if (question == 0) {
      const ssize_t size = recv(caller.get(), &question, 1, 0);
      if (size != 1) return size < 0 && errno == EAGAIN;
    }
    if (!unsent) unsent = answer(question, age >= kPatienceWithContext);
    if (!unsent) return true;
    const ssize_t size = send(caller.get(), unsent->data(), unsent->size(), MSG_NOSIGNAL);
    if (size < 0) return errno == EAGAIN;
    return !unsent->erase(0, size).empty();
  }

  /// Returns nothing if another thread holds a context's lock, unless we `may_omit` that context.
  std::optional<std::string> answer(char question, bool may_omit) {
    std::string out = question == 's' ? "netshm-stats 1\n" : "";
    const std::lock_guard guard(mutex_);
    for (const InspectedEndpoint* endpoint : endpoints_) {
      for (size_t index = 0; index < endpoint->contexts.size(); ++index) {
        const Context& context = *endpoint->contexts[index];
        const Lock::Attempt locked(context.lock(), kInspectionStep);
        if (!locked && !may_omit) return {};
        if (question == 's' && locked) {
          out += statistics_line(*endpoint, index) + '\n';
        } else if (question == 'd') {
          out += heading_of(*endpoint, index) + '\n' +
                 (locked ? context.describe_locked() : "a thread is stuck inside a call on it\n");
        }
      }
    }
    return out;
  }

  std::mutex membership_mutex_;  // orders add() and remove(); taken before the progress thread's
  std::mutex mutex_;             // guards endpoints_; taken after the progress thread's
  std::vector<const InspectedEndpoint*> endpoints_;
  Descriptor listener_;
  std::optional<Inspection> inspection_;  // one at a time
  ProgressThread* thread_ = nullptr;
  bool reported_ = false;
  std::atomic<bool> exiting_ = false;
};

}  // namespace

void start_inspecting(const InspectedEndpoint& endpoint) noexcept {
  try {
    per_process<Registry>().add(endpoint);
  } catch (const std::exception& error) {
    log::info("netshm top cannot see this process: {}", error.what());
  }
}

void stop_inspecting(const InspectedEndpoint& endpoint) noexcept {
  succeeds([&] {
    per_process<Registry>().remove(endpoint);
    if (!endpoint.settings.log_statistics) return;
    for (size_t i = 0; i < endpoint.contexts.size(); ++i) {
      const Lock::Guard guard(endpoint.contexts[i]->lock());
      log::warn("{}", statistics_line(endpoint, i));
    }
  });
}

}  // namespace netshm
