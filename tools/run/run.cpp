#include "tools/run/run.hpp"

#include <fmt/format.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <regex>
#include <set>

#include "core/security/user_key.hpp"
#include "core/settings/spellings.hpp"
#include "tools/monitor/job_report.hpp"
#include "tools/monitor/monitor.hpp"
#include "tools/run/environment.hpp"
#include "tools/run/forwarding.hpp"
#include "tools/support/fabric.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

const Plugins& offer_plugins_named(const std::string& name) {
  const Plugins& plugins = *std::ranges::find(kAllPlugins, name, &Plugins::provider);
  if (!offer_plugins(plugins).empty()) return plugins;
  throw Unavailable(
      fmt::format("the plugins are neither in {} nor on FI_PROVIDER_PATH", plugin_folder(plugins)));
}

/// Puts the user's key into the environment, for hosts that share no home folder. If this host can
/// have no key file, the job gets a new key of its own.
void carry_user_key(bool verbose) {
  if (!setting_text("FI_NET_USER_KEY").empty()) return;
  std::string key;
  try {
    key = user_key::read_or_create(user_key::path());
  } catch (const std::runtime_error& error) {
    if (verbose) fmt::print(stderr, "netshm: this job has a key of its own: {}\n", error.what());
    key = user_key::generate();
  }
  setenv("FI_NET_USER_KEY", key.c_str(), 1);
}

/// Under nohup, the job ignores SIGHUP as we do.
bool ends_the_job(int number) {
  struct sigaction inherited {};
  sigaction(number, nullptr, &inherited);
  return number != SIGUSR1 && number != SIGUSR2 && inherited.sa_handler != SIG_IGN;
}

/// Waits for the program, and passes on the signals that were meant for it.
int supervise(const Command& command, Monitor& monitor) {
  sigset_t awaited;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&awaited, number);
  }
  // If our stderr is a pipe whose reader has gone, a line of ours must not end the job.
  sigset_t blocked = awaited;
  sigaddset(&blocked, SIGPIPE);
  sigset_t previous;
  std::signal(SIGCHLD, SIG_DFL);  // if our parent left it ignored, there would be no exit code
  sigprocmask(SIG_BLOCK, &blocked, &previous);
  const Fd signals(signalfd(-1, &awaited, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
  monitor.also_wake_for(signals);
  Child program([&]() -> int {
    sigprocmask(SIG_SETMASK, &previous, nullptr);
    execute(command);
  });
  while (!program.wait(Clock::now())) {
    monitor.serve(Clock::time_point::max());
    for (signalfd_siginfo signal{}; read(signals.get(), &signal, sizeof signal) > 0;) {
      const auto number = static_cast<int>(signal.ssi_signo);
      if (number == SIGCHLD) continue;
      if (ends_the_job(number)) monitor.diagnosis().on_interrupt();
      // What the terminal sends has reached the program already.
      if (signal.ssi_code != SI_KERNEL) program.signal(number);
    }
  }
  return program.exit_code();
}

void give_report(const RunOptions& options, const Roster& roster, int exit_code) {
  const JobReport report(roster);
  if (options.report) fputs(to_text(report).c_str(), stderr);
  try {
    if (!options.json_file.empty()) save(options.json_file, to_json(report, exit_code));
  } catch (const std::runtime_error& error) {
    if (exit_code == 0) throw;
    fmt::print(stderr, "netshm: {}\n", error.what());  // the job's own code says more
  }
}

}  // namespace

std::string folder_of_plugins(const RunOptions& options) {
  return offer_plugins(offer_plugins_named(options.name));
}

Command prepare_launch(const RunOptions& options) {
  std::set<std::string> names = select_netshm(options, offer_plugins_named(options.name));
  carry_user_key(options.verbose);
  // A script may set these later, but a launcher forwards only variables that exist now. Creating
  // them empty does no harm, since the provider ignores an empty setting.
  const std::regex setting("FI_(NET|SHM)_[A-Z0-9_]+");
  for (const std::string& word : words_within(options.command)) {
    if (std::regex_match(word, setting)) setenv(word.c_str(), "", 0);
  }
  for (const std::string& name : variables_starting_with("FI_")) names.insert(name);
  Command command = options.command;
  forward_variables(names, command);

  for (const std::string& name : names) {
    if (options.verbose) fmt::print(stderr, "netshm: {}\n", describe_variable(name));
  }
  if (!getenv("MPIR_CVAR_NOLOCAL") && involves_mpich(options.command)) {
    fputs("netshm: MPICH keeps on-node traffic, which its shared windows need; --all takes it\n",
          stderr);
  }
  return command;
}

Exit run(const RunOptions& options) {
  check_writable(options.json_file);
  const bool reports = options.report || !options.json_file.empty();
  if (reports) setenv("FI_NET_TIME_WAITS", "yes", 1);
  Monitor monitor;
  if (!monitor.is_on() && (reports || options.strict))
    throw UsageError("--report, --json and --strict hear nothing with FI_NET_MONITOR=no");
  const Command command = prepare_launch(options);
  monitor.begin(options.command, folder_of_plugins(options));
  const int exit_code = supervise(command, monitor);
  monitor.end(exit_code != 0);

  const Roster& roster = monitor.diagnosis().roster();
  std::map<std::string, size_t> by_entry;
  for (const Process& each : roster.processes()) {
    if (each.has_had_endpoint()) ++by_entry[each.entry];
  }
  if (by_entry.empty() && monitor.is_on()) monitor.diagnosis().name_lack_of_use();
  for (const auto& [entry, count] : by_entry) {
    if (options.verbose) fmt::print(stderr, "netshm: processes on {}: {}\n", entry, count);
  }
  if (reports) give_report(options, roster, exit_code);
  return options.strict && by_entry.empty() && exit_code == 0 ? Exit::kUnavailable
                                                              : static_cast<Exit>(exit_code);
}

}  // namespace netshm::tool
