// Text, log lines and errors. Logging goes through libfabric, so FI_LOG_LEVEL governs it.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <utility>

struct fi_provider;

namespace netshm {

std::string format_text(fmt::string_view format, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<const Args&...> format, const Args&... arguments) {
  return format_text(format, fmt::make_format_args(arguments...));
}

/// What an errno or a positive FI_* code means.
const char* error_name(int code);

namespace log {

/// The first two are warnings too. A `limit` says that the job has met one of our bounds, or the
/// system's. A `refusal` says why a call has failed.
enum class Level { limit, refusal, warn, info };

/// It gets every limit and refusal, whatever FI_LOG_LEVEL says.
using Listener = void (*)(Level level, fmt::string_view format,
                          fmt::format_args arguments) noexcept;
void listen(Listener listener);

/// Lines go out under the name of the provider attached last that FI_LOG_PROV lets through.
void attach(const fi_provider* provider);
void detach_all();
/// For a process in which our fi_log is not that of the libfabric that loaded us. We then write to
/// stderr, as libfabric would, if FI_LOG_LEVEL and FI_LOG_PROV ask for the line.
void bypass_libfabric();

[[gnu::cold]] void write(Level level, fmt::string_view format, fmt::format_args arguments) noexcept;

template <class... Args>
void warn(fmt::format_string<const Args&...> format, const Args&... arguments) noexcept {
  write(Level::warn, format, fmt::make_format_args(arguments...));
}

template <class... Args>
void info(fmt::format_string<const Args&...> format, const Args&... arguments) noexcept {
  write(Level::info, format, fmt::make_format_args(arguments...));
}

/// The warning for a limit. It is given once, as a caller may meet the limit in each of its
/// retries. Its text is "the limit on WHAT is reached: the consequence; the remedy".
class Limit {
 public:
  template <class... Args>
  void warn(fmt::format_string<const Args&...> format, const Args&... arguments) noexcept {
    if (!std::exchange(given_, true))
      write(Level::limit, format, fmt::make_format_args(arguments...));
  }

 private:
  bool given_ = false;
};

}  // namespace log

/// A refused call. The C boundary logs the text and returns the negated code.
class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& cause) : std::runtime_error(cause), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

[[noreturn, gnu::cold]] void throw_error(int code, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(int code, fmt::format_string<const Args&...> format, const Args&... args) {
  throw_error(code, format, fmt::make_format_args(args...));
}

/// Passes on the result of a system call, or throws its errno.
template <class Result>
Result checked(Result result, const char* call) {
  if (result >= 0) return result;
  const int code = errno;
  fail(code, "{}: {}", call, error_name(code));
}

/// Inside a catch block: logs the exception, and returns its negated FI_* code.
[[gnu::cold]] int report_exception(log::Level level = log::Level::warn) noexcept;
/// The same for one that fails an application's call. A lack of resources is then a limit.
[[gnu::cold]] int report_refusal() noexcept;

/// Runs `body` where there is no caller to refuse: an exception is logged, and gives false.
template <class Body>
bool succeeds(Body&& body) noexcept {
  try {
    body();
    return true;
  } catch (const std::exception&) {
    report_exception();
    return false;
  }
}

}  // namespace netshm
