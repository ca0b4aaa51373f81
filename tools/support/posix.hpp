// Descriptors, files and child processes.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace netshm::tool {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline Clock::time_point after(Seconds delay) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(delay);
}

/// The time left, as poll() wants it.
int milliseconds_until(Clock::time_point deadline);

/// Returns `result`, or throws errno if it is negative.
long check_errno(long result, std::string_view what);

class Fd {
 public:
  Fd() = default;
  /// Adopts the result of the call named `what`, or throws its errno.
  Fd(long fd, std::string_view what) : fd_(static_cast<int>(check_errno(fd, what))) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  int get() const { return fd_; }
  bool readable_by(Clock::time_point deadline) const;
  /// Throws if the end has not come by the deadline.
  std::string read_to_end(Clock::time_point deadline) const;

 private:
  int fd_ = -1;
};

std::pair<Fd, Fd> socket_pair();

/// The contents of a file, or nothing if it cannot be read: for /proc and /sys.
std::string read_if_present(const std::string& path);

/// Refuses an unwritable path before a long run. An existing file is left as it is.
void check_writable(const std::string& path);
void save(const std::string& path, const std::string& text);

/// Sets `ulimit -n`, at most to its hard limit, and returns what it was.
size_t set_descriptor_limit(size_t wanted);

/// The variable's value, or nothing if it is unset.
std::string environment(const char* name);

/// "NAME=VALUE", or "NAME is set" for a key.
std::string describe_variable(const std::string& name);

/// The names of the variables that are set, and start with `prefix`.
std::vector<std::string> variables_starting_with(std::string_view prefix);

/// Replaces this process. It exits with 126 or 127, like a shell, if that fails.
[[noreturn]] void execute(const std::vector<std::string>& command);

/// A forked process that never outlives this object or this process.
class Child {
 public:
  /// Runs `body` in the child, which then exits with its result.
  explicit Child(const std::function<int()>& body);
  Child(Child&& other) noexcept : pid_(std::exchange(other.pid_, 0)), status_(other.status_) {}
  Child& operator=(Child&&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  /// Tells whether it has ended by the deadline.
  bool wait(Clock::time_point deadline);
  void wait();
  void signal(int number) const;
  /// Once it has ended: its exit code, or 128 plus the signal that ended it.
  int exit_code() const;

 private:
  bool reap(int options);

  pid_t pid_;  ///< 0 once reaped
  int status_ = 0;
};

/// What a command prints, errors included, however it ends. Throws if it takes more than 30 s.
std::string output_of(const std::vector<std::string>& command);

/// What `body` returns when it runs in a child, so that this process stays free of what it loads.
/// Throws if the child fails, or takes more than 30 s.
std::string answer_of_child(const std::function<std::string()>& body);

}  // namespace netshm::tool
