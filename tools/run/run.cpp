#include "tools/run/run.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <map>
#include <regex>
#include <set>

#include "core/security/user_key.hpp"
#include "core/settings/spellings.hpp"
#include "tools/run/environment.hpp"
#include "tools/run/forwarding.hpp"
#include "tools/support/fabric.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

/// The file that FI_NET_REPORT names. A process adds "PID ENTRY" when it enables its first
/// endpoint.
class Register {
 public:
  Register() : path_(std::filesystem::temp_directory_path() / "netshm-run.XXXXXX") {
    const Fd created(mkstemp(path_.data()), path_);
  }
  Register(const Register&) = delete;
  ~Register() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

  std::map<std::string, size_t> processes_by_entry() const {
    std::map<std::string, size_t> processes;
    for (const std::string& line : split(read_if_present(path_), '\n')) {
      ++processes[line.substr(line.find(' ') + 1)];
    }
    return processes;
  }

 private:
  std::string path_;
};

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

/// Waits for the program, and passes on the signals that were meant for it.
int supervise(const std::vector<std::string>& command) {
  sigset_t awaited;
  sigset_t previous;
  sigemptyset(&awaited);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&awaited, number);
  }
  std::signal(SIGCHLD, SIG_DFL);  // if our parent left it ignored, there would be no exit code
  sigprocmask(SIG_BLOCK, &awaited, &previous);
  Child program([&]() -> int {
    sigprocmask(SIG_SETMASK, &previous, nullptr);
    execute(command);
  });
  while (!program.wait(Clock::now())) {
    siginfo_t signal{};
    if (sigwaitinfo(&awaited, &signal) < 0 || signal.si_signo == SIGCHLD) continue;
    // What the terminal sends has reached the program already.
    if (signal.si_code != SI_KERNEL) program.signal(signal.si_signo);
  }
  return program.exit_code();
}

}  // namespace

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
  const Register users;
  setenv("FI_NET_REPORT", users.path().c_str(), 1);
  const auto status = static_cast<Exit>(supervise(prepare_launch(options)));

  const auto processes = users.processes_by_entry();
  if (processes.empty()) {
    fputs("netshm: no process on this host opened a netshm endpoint; try `netshm doctor`\n",
          stderr);
    if (options.strict && status == Exit::kSuccess) return Exit::kUnavailable;
  }
  for (const auto& [entry, count] : processes) {
    if (options.verbose) fmt::print(stderr, "netshm: processes on {}: {}\n", entry, count);
  }
  return status;
}

}  // namespace netshm::tool
