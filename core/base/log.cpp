#include "core/base/log.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <ctime>
#include <new>
#include <system_error>

#include "core/base/abi.hpp"
#include "core/os/cancellation.hpp"
#include "core/settings/spellings.hpp"

#include <rdma/providers/fi_log.h>

namespace netshm {

const char* error_name(int code) { return fi_strerror(code); }

namespace log {
namespace {
std::array<std::atomic<const fi_provider*>, 5> speakers;  // one for each plugin
std::atomic<bool> bypassing = false;
std::atomic<Listener> copy_listener = nullptr;

/// FI_LOG_PROV lists the providers that may log, or after a "^" those that may not.
bool passes_filter(std::string_view name) {
  const std::string_view filter = setting_text("FI_LOG_PROV");
  if (filter.empty()) return true;
  const bool excludes = filter.starts_with('^');
  std::string_view rest = filter.substr(excludes);
  for (size_t end = 0; end != std::string_view::npos; rest.remove_prefix(end + 1)) {
    end = rest.find(',');
    if (is_one_of(rest.substr(0, end), {name})) return !excludes;
  }
  return excludes;
}

bool is_wanted(const fi_provider& provider, fi_log_level level) {
  if (!bypassing) return fi_log_enabled(&provider, level, FI_LOG_CORE);
  const std::string_view wanted = setting_text("FI_LOG_LEVEL");
  return (is_one_of(wanted, {"info", "debug"}) ||
          (level == FI_LOG_WARN && is_one_of(wanted, {"warn", "trace"}))) &&
         passes_filter(provider.name);
}

void emit(const fi_provider& provider, fi_log_level level, const char* line) {
  if (!bypassing) return fi_log(&provider, level, FI_LOG_CORE, "netshm", 0, "%s\n", line);
  fprintf(stderr, "libfabric:%d:%ld::%s:core:netshm():0<%s> %s\n", getpid(), time(nullptr),
          provider.name, level == FI_LOG_WARN ? "warn" : "info", line);
}

}  // namespace

void bypass_libfabric() { bypassing = true; }

void listen(Listener listener) { copy_listener = listener; }

void attach(const fi_provider* provider) {
  for (auto& speaker : speakers) {
    const fi_provider* vacant = nullptr;
    if (speaker == provider || speaker.compare_exchange_strong(vacant, provider)) return;
  }
}

void detach_all() {
  for (auto& speaker : speakers) speaker = nullptr;
}

void write(Level level, fmt::string_view format, fmt::format_args arguments) noexcept {
  if (const Listener listener = copy_listener; listener && level < Level::warn)
    listener(level, format, arguments);
  const fi_log_level fi_level = level == Level::info ? FI_LOG_INFO : FI_LOG_WARN;
  for (size_t i = speakers.size(); i-- > 0;) {
    const fi_provider* provider = speakers[i];
    if (!provider || !is_wanted(*provider, fi_level)) continue;
    const NoCancellation guard;
    const int saved = errno;
    try {
      emit(*provider, fi_level, format_text(format, arguments).c_str());
    } catch (const std::exception&) {
      emit(*provider, fi_level, "out of memory");
    }
    errno = saved;
    return;
  }
}

}  // namespace log

void throw_error(int code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, format_text(format, args));
}

int report_refusal() noexcept {
  const int code = -report_exception(log::Level::refusal);
  const log::Listener listener = log::copy_listener;
  const char* remedy = code == EMFILE   ? "raise ulimit -n"
                       : code == ENOMEM ? "give the job more memory, or raise ulimit -l and -v"
                                        : nullptr;
  if (listener && remedy) {
    const char* cause = error_name(code);
    listener(log::Level::limit, "a call has failed: {}; {}", fmt::make_format_args(cause, remedy));
  }
  return -code;
}

int report_exception(log::Level level) noexcept {
  const auto say = [level](const char* cause) {
    log::write(level, "{}", fmt::make_format_args(cause));
  };
  try {
    throw;
  } catch (const Error& error) {
    say(error.what());
    return -error.code();
  } catch (const std::bad_alloc&) {
    say("out of memory");
    return -FI_ENOMEM;
  } catch (const std::length_error&) {
    say("a size or count is too large to allocate");
    return -FI_ENOMEM;
  } catch (const std::exception& error) {
    say(error.what());
    return -FI_EOTHER;
  }
}

}  // namespace netshm
