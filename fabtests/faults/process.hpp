// What a process holds, and ways to make the kernel refuse it things.
#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <ostream>
#include <string>

namespace fabtest {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

struct Holdings {
  size_t descriptors;
  size_t threads;
  size_t shared_mappings;

  static Holdings now();
  bool operator==(const Holdings&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Holdings& holdings);

size_t resident_bytes();

void allow_many_descriptors();

// Asks as `netshm dump` does, and gives the start of the answer.
std::string dump_of_this_process();

// From here on these calls fail with `error`, on every thread of the process.
void refuse_system_calls(std::initializer_list<int> numbers, int error);
void refuse_shared_mappings();

// Moves the process into a user namespace of its own, in which its user has another number.
void enter_user_namespace();

// Runs `body` as pid 1 of a new pid namespace, and waits for it.
void run_in_pid_namespace(const std::function<void()>& body);

// What libfabric and the provider log during `body`, which must be the process's first use of them.
std::string log_of(const char* level, const std::function<void()>& body);

// An environment variable, for the ranks that start while it lives.
class Setting {
 public:
  Setting(const char* name, const char* value);
  Setting(const Setting&) = delete;
  ~Setting();

 private:
  const char* name_;
};

}  // namespace fabtest
