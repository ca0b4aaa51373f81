#include "tools/compare/job.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <deque>
#include <fstream>

#include "tools/monitor/job_report.hpp"
#include "tools/support/error.hpp"
#include "tools/support/text.hpp"

namespace netshm::tool {
namespace {

constexpr size_t kLinesShown = 15;
// std::regex recurses for each character, so a longer line could overflow the stack.
constexpr size_t kLongestLine = 4096;

/// One of the job's output streams. It is a file without a name, so that the job never waits for
/// us to read, and we never wait for a daemon that it has left behind.
class Capture {
 public:
  Capture() {
    std::string path = std::filesystem::temp_directory_path() / "netshm-compare.XXXXXX";
    file_ = Fd(mkostemp(path.data(), O_APPEND | O_CLOEXEC), path);
    unlink(path.c_str());
  }

  void replace(int stream) const { dup2(file_.get(), stream); }
  void for_each_line(const std::function<void(const std::string&)>& visit) const {
    std::ifstream text(fmt::format("/proc/self/fd/{}", file_.get()));
    for (std::string line; std::getline(text, line);) {
      if (line.ends_with('\r')) line.pop_back();
      visit(line.substr(0, kLongestLine));
    }
  }

 private:
  Fd file_;
};

bool input_is(mode_t type) {
  struct stat input {};
  return fstat(STDIN_FILENO, &input) == 0 && (input.st_mode & S_IFMT) == type;
}

/// Every run must get the same input, so a terminal gives it none.
Fd open_input() {
  const char* path = input_is(S_IFREG) ? "/dev/stdin" : "/dev/null";
  return {open(path, O_RDONLY | O_CLOEXEC), path};
}

/// A pipe that nobody writes to is usual under ssh and batch systems, and does no harm.
void refuse_piped_input() {
  int waiting = 0;
  if (input_is(S_IFIFO) && ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting > 0)
    throw UsageError("the job's input is a pipe, which only one run could read; put it in a file");
}

/// It may have blanks around it, a sign, or Fortran's exponent.
double parse_figure(const std::string& text) {
  std::string number = std::regex_replace(text, std::regex(R"(^\s*\+?|\s+$)"), "");
  std::ranges::replace_if(
      number, [](char each) { return each == 'D' || each == 'd'; }, 'e');
  const auto value = parse_number<double>(number);
  if (value && std::isfinite(*value) && *value > 0) return *value;
  throw std::runtime_error(
      fmt::format("its figure '{}' is not a positive number", escape_controls(text)));
}

}  // namespace

Launch::Launch(Command words) : command(std::move(words)) {
  for (const std::string& name : variables_starting_with(""))
    variables[name] = environment(name.c_str());
}

void Launch::adopt_variables() const {
  clearenv();
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}

JobResult run_job(const Launch& launch, Monitor& monitor, const std::optional<std::regex>& figure,
                  Seconds timeout) {
  refuse_piped_input();
  const Capture errors;
  const Capture output;
  const auto start = Clock::now();
  Child job([&]() -> int {
    prctl(PR_SET_PDEATHSIG, SIGTERM);  // a launcher must get to end its ranks
    dup2(open_input().get(), STDIN_FILENO);
    output.replace(STDOUT_FILENO);
    errors.replace(STDERR_FILENO);
    launch.adopt_variables();
    execute(launch.command);
  });
  const Clock::time_point deadline = after(timeout);
  while (!job.wait(Clock::now()) && Clock::now() < deadline) monitor.serve(after(Seconds(0.001)));
  JobResult result{.time = Clock::now() - start};
  const bool ended = job.wait(Clock::now());
  monitor.end(ended && job.exit_code() != 0);
  const Roster& roster = monitor.diagnosis().roster();
  result.totals = roster.totals();
  result.unheard = JobReport(roster).unheard;
  result.used_netshm = std::ranges::any_of(roster.processes(), &Process::has_had_endpoint);
  refuse_piped_input();  // its writer may have been slow

  std::optional<std::string> matched;
  std::string last_words;
  for (const Capture* stream : {&errors, &output}) {
    std::deque<std::string> tail;
    stream->for_each_line([&](const std::string& line) {
      if (std::smatch match; figure && std::regex_search(line, match, *figure))
        matched = match[match.size() > 1 ? 1 : 0];
      tail.push_back(line);
      if (tail.size() > kLinesShown) tail.pop_front();
    });
    for (const std::string& line : tail) last_words += "\n  " + escape_controls(line);
  }
  const auto fail = [&](const std::string& cause) { throw std::runtime_error(cause + last_words); };
  if (!ended) fail(fmt::format("the job was still running after {} s", timeout.count()));
  if (job.exit_code() != 0) fail(fmt::format("the job failed with exit code {}", job.exit_code()));
  if (figure && !matched) fail("no line of the job's output matches --figure");
  if (matched) result.figure = parse_figure(*matched);
  return result;
}

}  // namespace netshm::tool
