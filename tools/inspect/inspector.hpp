// Asks running processes about their endpoints.
//
// A process with an enabled endpoint listens on the abstract socket "netshm-inspect.PID". One byte
// asks, and the answer is text. A background thread gives it, so a stuck process answers too.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace netshm::tool {

enum class Question : char { kStatistics = 's', kDescription = 'd' };

/// The processes that listen in this network namespace, in order.
std::vector<pid_t> inspectable_processes();

/// Throws Unavailable if the process does not listen, or is another user's.
std::string ask_process(pid_t pid, Question question);

/// The statistics of one endpoint context, under names such as "entry" and "shm.tx_bytes".
class ContextStatistics {
 public:
  /// Throws if the answer is of a version that we do not know.
  static std::vector<ContextStatistics> parse(std::string_view answer);

  /// Empty, or 0, if the process did not tell.
  std::string text(const std::string& name) const;
  uint64_t number(const std::string& name) const;

 private:
  std::map<std::string, std::string> fields_;
};

/// Another process's text, without the control characters that would command our terminal.
std::string printable(std::string text);

}  // namespace netshm::tool
