#include "tools/monitor/monitor.hpp"

#include <fmt/format.h>

#include "core/settings/spellings.hpp"

namespace netshm::tool {

/// With `srun netshm run`, each rank has a monitor of its own.
static bool is_within_rank() { return rank_from_launcher().value_or(JobRank{}).count > 1; }

Monitor::Monitor()
    : is_on_(parse_switch(setting_text("FI_NET_MONITOR")).value_or(true)),
      listener_(is_on_ && !is_within_rank()) {
  if (!is_on_) return;
  setenv("FI_NET_MONITOR", listener_.location().c_str(), 1);
  setenv("FI_NET_MONITOR_KEY", listener_.key().c_str(), 1);
}

void Monitor::begin(Command command, std::string plugin_folder) {
  diagnosis_.emplace(
      JobFacts{std::move(command), std::move(plugin_folder), listener_.port(), !is_within_rank()},
      [](const std::string& line) { fputs(fmt::format("netshm: {}\n", line).c_str(), stderr); });
}

void Monitor::serve(Clock::time_point deadline) {
  listener_.serve(*diagnosis_, std::min(deadline, after(Seconds(1))));
  if (listener_.was_overwhelmed()) diagnosis_->stop_roll_call();
  diagnosis_->on_tick();
}

void Monitor::end(bool failed) {
  // A process that the job has left running never hangs up.
  constexpr Seconds kLongestQuiet{0.05};
  const Clock::time_point deadline = after(Seconds(5));
  while (
      listener_.serve(*diagnosis_, after(listener_.has_callers() ? kLongestQuiet : Seconds(0))) &&
      Clock::now() < deadline) {
  }
  diagnosis_->on_end(failed);
  listener_.reset();
}

}  // namespace netshm::tool
