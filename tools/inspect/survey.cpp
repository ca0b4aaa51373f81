#include "tools/inspect/survey.hpp"

#include <fmt/format.h>

#include "tools/inspect/inspector.hpp"
#include "tools/support/error.hpp"

namespace netshm::tool {

Survey Survey::take(const std::vector<pid_t>& wanted) {
  Survey survey;
  for (const pid_t pid : wanted.empty() ? inspectable_processes() : wanted) {
    try {
      for (const auto& each : parse_statistics(ask_process(pid, Question::kStatistics))) {
        survey.readings[{pid, each.text("address"), each.number("context")}] = {each, Clock::now()};
      }
    } catch (const Unavailable& error) {
      if (!wanted.empty()) survey.remarks += fmt::format("{}\n", error.what());
    } catch (const std::runtime_error& error) {
      survey.remarks += fmt::format("{}: {}\n", pid, error.what());
    }
  }
  return survey;
}

std::string command_of(pid_t pid) {
  const std::string name = printable(read_if_present(fmt::format("/proc/{}/comm", pid)));
  return name.substr(0, name.find('\n'));
}

}  // namespace netshm::tool
