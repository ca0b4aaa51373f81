#include "ofi/inspector.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <optional>

#include "core/os/unix_socket.hpp"
#include "engine/progress_thread.hpp"

namespace netshm {
namespace {

// The progress thread has other duties, so it never blocks on the caller or on a context's lock. It
// comes back to an inspection at this interval.
constexpr Duration kInspectionStep = 2ms;
constexpr Duration kPatienceWithContext = 500ms;  // then the answer omits a locked context
constexpr Duration kLongestInspection = 1s;
// This keeps a flood of callers, or a lack of descriptors, from occupying the thread.
constexpr Duration kPauseBetweenInspections = 10ms;

std::string fields_of(const char* path, const netshm_path_stats& s) {
  return text(
      " {0}.tx_messages={1} {0}.tx_bytes={2} {0}.rx_messages={3} {0}.rx_bytes={4}"
      " {0}.direct_bytes={5} {0}.retransmissions={6} {0}.rtt_ns={7} {0}.peers={8}"
      " {0}.mapped_accesses={9}",
      path, s.tx_messages, s.tx_bytes, s.rx_messages, s.rx_bytes, s.direct_bytes, s.retransmissions,
      s.rtt_ns, s.peers, s.mapped_accesses);
}

std::string tcp_fields_of(const netshm_path_stats& s) {
  return text(" tcp.tx_bytes={} tcp.rx_bytes={} tcp.peers={} tcp.only_peers={}", s.tcp_tx_bytes,
              s.tcp_rx_bytes, s.tcp_links, s.tcp_only_peers);
}

/// A single rail would only repeat the fields of `net`.
std::string fields_of(const std::vector<netshm_rail_stats>& rails) {
  if (rails.size() < 2) return "";
  std::string fields = text(" rails={}", rails.size());
  for (size_t index = 0; const netshm_rail_stats& s : rails) {
    fields += text(
        " rail{0}.name={1} rail{0}.tx_bytes={2} rail{0}.rx_bytes={3} rail{0}.retransmissions={4}"
        " rail{0}.rtt_ns={5} rail{0}.peers={6} rail{0}.peers_down={7} rail{0}.failovers={8}"
        " rail{0}.tcp_tx_bytes={9} rail{0}.tcp_rx_bytes={10}",
        index++, s.name, s.tx_bytes, s.rx_bytes, s.retransmissions, s.rtt_ns, s.peers_up,
        s.peers_down, s.failovers, s.tcp_tx_bytes, s.tcp_rx_bytes);
  }
  return fields;
}

std::string heading_of(const InspectedEndpoint& endpoint, size_t context) {
  return text("entry={} address={} context={}", endpoint.entry, endpoint.address, context);
}

/// The caller holds the context's lock.
std::string statistics_line(const InspectedEndpoint& endpoint, size_t context) {
  const netshm_stats s = endpoint.contexts[context]->statistics_locked();
  return heading_of(endpoint, context) + fields_of("net", s.net) + tcp_fields_of(s.net) +
         fields_of("shm", s.shm) +
         text(" unexpected_messages={} unexpected_bytes={} pending_sends={} posted_receives={}",
              s.unexpected_messages, s.unexpected_bytes, s.pending_sends, s.posted_receives) +
         fields_of(endpoint.contexts[context]->rail_statistics_locked());
}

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

class Registry final : Scheduler::Client {
 public:
  void add(const InspectedEndpoint& endpoint) {
    const std::lock_guard membership(membership_mutex_);
    {
      const std::lock_guard guard(mutex_);
      endpoints_.push_back(&endpoint);
    }
    if (!std::exchange(reported_, true)) report_use(endpoint);
    if (listener_) return;
    listener_ = unix_socket::listen_at(text("netshm-inspect.{}", getpid()), SOCK_STREAM);
    thread_ = &ProgressThread::instance();
    thread_->add(*this);
    thread_->watch(*this, listener_.get(), true);
  }

  void remove(const InspectedEndpoint& endpoint) {
    const std::lock_guard membership(membership_mutex_);
    {
      const std::lock_guard guard(mutex_);
      std::erase(endpoints_, &endpoint);
    }
    if (!endpoints_.empty()) return;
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
    if (!inspection_) return thread.watch(*this, listener_.get(), true);
    const Duration age = now - inspection_->began;
    if (age >= kLongestInspection || !advance(*inspection_, age)) inspection_.reset();
    thread.schedule(*this, now + (inspection_ ? kInspectionStep : kPauseBetweenInspections));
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
