#include "tools/inspect/inspector.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <csignal>
#include <cstring>
#include <set>

#include "tools/support/error.hpp"
#include "tools/support/posix.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

constexpr std::string_view kInspectPrefix = "netshm-inspect.";
constexpr std::string_view kStatisticsHeader = "netshm-stats 1";
constexpr Seconds kAnswerTime{2};

Fd connect_to(pid_t pid) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const char* end = fmt::format_to(&address.sun_path[1], "{}{}", kInspectPrefix, pid);
  // Not blocking, because the backlog of a stopped process fills up.
  Fd stream(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
  if (connect(stream.get(), reinterpret_cast<sockaddr*>(&address),
              end - reinterpret_cast<char*>(&address)) == 0) {
    return stream;
  }
  if (errno != ECONNREFUSED) {
    throw std::runtime_error(fmt::format("cannot reach process {}: {}", pid, strerror(errno)));
  }
  if (kill(pid, 0) != 0 && errno == ESRCH) {
    throw Unavailable(fmt::format("there is no process {}", pid));
  }
  throw Unavailable(fmt::format(
      "process {} has no enabled netshm endpoint, or is in another network namespace", pid));
}

}  // namespace

std::vector<pid_t> inspectable_processes() {
  const std::string marker = fmt::format(" @{}", kInspectPrefix);
  std::set<pid_t> pids;
  for (const std::string& line : split(read_if_present("/proc/net/unix"), '\n')) {
    const size_t at = line.find(marker);
    if (at == std::string::npos) continue;
    if (const auto pid = parse_number<pid_t>(line.substr(at + marker.size()))) pids.insert(*pid);
  }
  return {pids.begin(), pids.end()};
}

std::string ask_process(pid_t pid, Question question) {
  const Fd stream = connect_to(pid);
  ucred owner{};
  socklen_t length = sizeof owner;
  check_errno(getsockopt(stream.get(), SOL_SOCKET, SO_PEERCRED, &owner, &length), "SO_PEERCRED");
  if (geteuid() != 0 && owner.uid != geteuid()) {
    throw Unavailable(fmt::format("process {} is another user's", pid));
  }
  try {
    check_errno(send(stream.get(), &question, 1, MSG_NOSIGNAL), "send");
    return printable(stream.read_to_end(after(kAnswerTime)));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("process {} may be stopped: {}", pid, error.what()));
  }
}

std::vector<Fields> parse_statistics(std::string_view answer) {
  const auto lines = split(answer, '\n');
  if (lines.empty() || lines[0] != kStatisticsHeader) {
    throw std::runtime_error(
        fmt::format("its statistics begin with '{}', and this netshm reads '{}'",
                    lines.empty() ? "" : lines[0], kStatisticsHeader));
  }
  return std::vector<Fields>(lines.begin() + 1, lines.end());
}

std::string printable(std::string text) {
  const auto commands = [](unsigned char letter) { return letter != '\n' && std::iscntrl(letter); };
  std::replace_if(text.begin(), text.end(), commands, ' ');
  return text;
}

}  // namespace netshm::tool
