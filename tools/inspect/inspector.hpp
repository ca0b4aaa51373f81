// Asks running processes about their endpoints.
//
// A process with an enabled endpoint listens on the abstract socket "netshm-inspect.PID". One byte
// asks, and the answer is text. A background thread gives it, so a stuck process answers too.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "tools/support/fields.hpp"

namespace netshm::tool {

enum class Question : char { kStatistics = 's', kDescription = 'd' };

/// The processes that listen in this network namespace, in order.
std::vector<pid_t> inspectable_processes();

/// Throws Unavailable if the process does not listen, or is another user's.
std::string ask_process(pid_t pid, Question question);

/// The statistics of each endpoint context. Throws if the answer is of a version that we do not
/// know.
std::vector<Fields> parse_statistics(std::string_view answer);

/// Another process's text, without the control characters that would command our terminal.
std::string printable(std::string text);

}  // namespace netshm::tool
