#include "tools/doctor/doctor.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "tools/bench/channel.hpp"
#include "tools/doctor/clients.hpp"
#include "tools/doctor/device_memory.hpp"
#include "tools/doctor/machine.hpp"
#include "tools/doctor/other_host.hpp"
#include "tools/doctor/provider.hpp"
#include "tools/doctor/rails.hpp"
#include "tools/support/posix.hpp"

namespace netshm::tool {
namespace {

/// Prints findings as they come, and remembers whether any was a failure.
class Examination {
 public:
  /// Tells whether these findings are free of failures.
  bool note(const Findings& findings) {
    constexpr std::array kLabels{"ok", "warn", "FAIL"};
    bool passed = true;
    for (const Finding& finding : findings) {
      fmt::print("{:<4}  {:<14}  {}\n", kLabels[static_cast<size_t>(finding.level)], finding.topic,
                 finding.fact);
      if (!finding.remedy.empty()) fmt::print("{:>20}  {}\n", "try:", finding.remedy);
      passed &= finding.level != Finding::Level::kFailure;
    }
    failed_ |= !passed;
    return passed;
  }

  Exit status() const { return failed_ ? Exit::kFailure : Exit::kSuccess; }

 private:
  bool failed_ = false;
};

Fd first_caller(const std::string& address) {
  const Fd listener = tcp_listen(address);
  return {accept(listener.get(), nullptr, nullptr), "accept"};
}

}  // namespace

Exit doctor(const std::string& client) {
  Examination examination;
  std::string folder;
  const bool found = examination.note(examine_environment(folder));
  if (found) examination.note(examine_settings());
  // These fork, so they come before this process loads any provider.
  if (client.empty()) examination.note(examine_machine());
  if (found && client.empty()) examination.note(examine_traffic());
  if (found && client.empty()) examination.note(examine_device_memory());
  const Findings replays = found ? replay_client(client) : Findings();
  if (!found || !examination.note({examine_loading(folder)})) return Exit::kFailure;
  if (examination.note({examine_net_entry()})) examination.note(examine_rails());
  examination.note(replays);

  fmt::print("\n{}", client.empty() ? describe_entries() : launch_advice(client));
  return examination.status();
}

Exit doctor_two_hosts(const std::string& listen, const std::string& connect) {
  Examination examination;
  std::string folder;
  if (!examination.note(examine_environment(folder))) return Exit::kFailure;
  examination.note(examine_settings());
  if (!examination.note({examine_loading(folder)})) return Exit::kFailure;
  examination.note({examine_net_entry()});
  fflush(stdout);
  examination.note(
      examine_other_host(listen.empty() ? tcp_connect(connect) : first_caller(listen)));
  return examination.status();
}

}  // namespace netshm::tool
