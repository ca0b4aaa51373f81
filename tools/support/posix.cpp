#include "tools/support/posix.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>
#include <thread>

#include "tools/support/error.hpp"

namespace netshm::tool {

int milliseconds_until(Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT_MAX));
}

long check_errno(long result, std::string_view what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), std::string(what));
  return result;
}

Fd::~Fd() {
  if (fd_ >= 0) close(fd_);
}

bool Fd::readable_by(Clock::time_point deadline) const {
  pollfd wanted{.fd = fd_, .events = POLLIN};
  int ready = 0;
  do {
    ready = poll(&wanted, 1, milliseconds_until(deadline));
  } while (ready < 0 && errno == EINTR);
  return check_errno(ready, "poll") > 0;
}

std::string Fd::read_to_end(Clock::time_point deadline) const {
  std::string text;
  std::array<char, 16384> block;
  while (readable_by(deadline)) {
    const long got = check_errno(read(fd_, block.data(), block.size()), "read");
    if (got == 0) return text;
    text.append(block.data(), got);
  }
  throw std::runtime_error("no answer in time");
}

std::pair<Fd, Fd> socket_pair() {
  std::array<int, 2> ends{};
  check_errno(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  return {Fd(ends[0], "socketpair"), Fd(ends[1], "socketpair")};
}

std::string read_if_present(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

void check_writable(const std::string& path) {
  if (path.empty()) return;
  const std::filesystem::path file = std::filesystem::absolute(path);
  if (is_directory(file)) throw UsageError(fmt::format("{} is a folder", path));
  if (access((exists(file) ? file : file.parent_path()).c_str(), W_OK) != 0) {
    throw UsageError(fmt::format("cannot write {}: {}", path, strerror(errno)));
  }
}

void save(const std::string& path, const std::string& text) {
  if (!(std::ofstream(path) << text << std::flush)) {
    throw std::runtime_error(fmt::format("cannot write {}: {}", path, strerror(errno)));
  }
}

size_t set_descriptor_limit(size_t wanted) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const size_t before = std::exchange(limit.rlim_cur, std::min<rlim_t>(wanted, limit.rlim_max));
  setrlimit(RLIMIT_NOFILE, &limit);
  return before;
}

std::string environment(const char* name) {
  const char* value = getenv(name);
  return value ? value : "";
}

std::string describe_variable(const std::string& name) {
  return name.ends_with("KEY") ? name + " is set" : name + '=' + environment(name.c_str());
}

std::vector<std::string> variables_starting_with(std::string_view prefix) {
  std::vector<std::string> names;
  for (char** variable = environ; *variable; ++variable) {
    const std::string_view name(*variable, strcspn(*variable, "="));
    if (name.starts_with(prefix) && name != *variable) names.emplace_back(name);
  }
  return names;
}

void execute(const std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  execvp(words[0], words.data());
  const int error = errno;
  fmt::print(stderr, "netshm: cannot run {}: {}\n", command[0], strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

Child::Child(const std::function<int()>& body) {
  fflush(nullptr);  // or the child would print our buffered output again
  pid_ = static_cast<pid_t>(check_errno(fork(), "fork"));
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Nothing may unwind from here: the frames above are the parent's.
  try {
    std::exit(body());
  } catch (const std::exception& error) {
    fmt::print(stderr, "netshm: {}\n", error.what());
    _exit(1);
  }
}

/// Asks all that `parent` has started to end, as a shell script would not when it is ended itself.
static void terminate_descendants(pid_t parent) {
  std::ifstream children(fmt::format("/proc/{0}/task/{0}/children", parent));
  for (pid_t child = 0; children >> child;) {
    terminate_descendants(child);
    kill(child, SIGTERM);
  }
}

Child::~Child() {
  if (pid_ > 0) terminate_descendants(pid_);
  // Ask first: some providers remove their files in /dev/shm from a signal handler.
  signal(SIGTERM);
  if (wait(after(Seconds(0.2)))) return;
  signal(SIGKILL);
  wait();
}

bool Child::reap(int options) {
  if (pid_ == 0) return true;
  const pid_t ended = waitpid(pid_, &status_, options);
  if (ended > 0 || (ended < 0 && errno != EINTR)) pid_ = 0;
  return pid_ == 0;
}

bool Child::wait(Clock::time_point deadline) {
  while (!reap(WNOHANG)) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void Child::wait() {
  while (!reap(0)) {
  }
}

void Child::signal(int number) const {
  if (pid_ > 0) kill(pid_, number);
}

int Child::exit_code() const {
  return WIFSIGNALED(status_) ? 128 + WTERMSIG(status_) : WEXITSTATUS(status_);
}

std::string output_of(const std::vector<std::string>& command) {
  auto ends = socket_pair();
  Child child([&]() -> int {
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(ends.second.get(), stream);
    setenv("LC_ALL", "C", 1);
    execute(command);
  });
  ends.second = Fd();
  return ends.first.read_to_end(after(Seconds(30)));
}

std::string answer_of_child(const std::function<std::string()>& body) {
  auto ends = socket_pair();
  Child child([&] { return dprintf(ends.second.get(), "%s", body().c_str()) < 0; });
  ends.second = Fd();
  const auto deadline = after(Seconds(30));
  std::string answer = ends.first.read_to_end(deadline);
  if (!child.wait(deadline) || child.exit_code() != 0) {
    throw std::runtime_error("the process that asks libfabric has failed");
  }
  return answer;
}

}  // namespace netshm::tool
