#include "core/monitor/monitor.hpp"

#include <unistd.h>

#include <map>
#include <mutex>

#include "core/monitor/identity.hpp"
#include "core/monitor/uplink.hpp"
#include "core/settings/spellings.hpp"

namespace netshm::monitor {
namespace {

constexpr size_t kLongestRecord = 4000;

/// How many records of one kind have been sent lately.
class Allowance {
 public:
  bool take(Often often) {
    if (often == Often::once) return used_++ == 0;
    if (const Time now = Clock::now(); now - since_ >= 10s) {
      since_ = now;
      used_ = 0;
    }
    return often == Often::always || ++used_ <= 16;
  }

 private:
  Time since_;
  uint64_t used_ = 0;
};

struct State {
  std::mutex mutex;  // inside all other locks, so nothing is logged while it is held
  std::optional<Uplink> uplink;
  std::map<std::string_view, Allowance> allowances;
};

std::atomic<bool> ever_opened = false;

void pass_on(log::Level level, fmt::string_view format, fmt::format_args arguments) noexcept {
  try {
    tell(level == log::Level::limit ? "limit" : "refusal", Often::sparingly, "text={}",
         format_text(format, arguments));
  } catch (const std::exception&) {  // the log has the line
  }
}

}  // namespace

void open() noexcept {
  const std::string_view where = setting_text("FI_NET_MONITOR");
  if (where.empty() || parse_switch(where)) return;
  const NoCancellation guard;
  bool is_new = false;
  succeeds([&] {
    State& state = per_process<State>();
    const std::lock_guard locked(state.mutex);
    if (state.uplink) return;
    const auto rank = rank_from_launcher();
    const std::string hello =
        text("hello key={} version={} host={} pid={}{}\n",
             as_field(std::string(setting_text("FI_NET_MONITOR_KEY"))), NETSHM_VERSION, host_name(),
             getpid(), rank ? text(" rank={} ranks={}", rank->index, rank->count) : "");
    state.uplink.emplace(where).send(hello);
    ever_opened = is_new = true;
    log::listen(pass_on);
  });
  if (is_new) flush();  // or the launcher might kill us for another rank's failure, unheard
}

bool is_open() noexcept { return ever_opened.load(std::memory_order_relaxed); }

bool flush(Duration patience) noexcept {
  if (!is_open()) return true;
  const NoCancellation guard;
  bool done = true;
  succeeds([&] {
    State& state = per_process<State>();
    const std::lock_guard locked(state.mutex);
    if (state.uplink) done = state.uplink->flush(Clock::now() + patience);
  });
  return done;
}

void write(std::string_view kind, Often often, fmt::string_view format,
           fmt::format_args fields) noexcept {
  if (!is_open()) return;
  const NoCancellation guard;
  const int saved = errno;
  try {
    State& state = per_process<State>();
    const std::lock_guard locked(state.mutex);
    if (state.uplink && state.allowances[kind].take(often)) {
      std::string line = text("{} {}", kind, format_text(format, fields)).substr(0, kLongestRecord);
      std::ranges::replace(line, '\n', ' ');
      state.uplink->send(line + '\n');
    }
  } catch (const std::exception&) {  // to log this would bring us back here
  }
  errno = saved;
}

}  // namespace netshm::monitor
