#include "core/log.hpp"

#include <array>
#include <atomic>
#include <new>
#include <system_error>

#include "core/abi.hpp"
#include "core/cancellation.hpp"

#include <rdma/providers/fi_log.h>

namespace netshm {

const char* error_name(int code) { return fi_strerror(code); }

namespace log {
namespace {
std::array<std::atomic<const fi_provider*>, 5> speakers;  // one for each plugin
}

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
  const fi_log_level fi_level = level == Level::warn ? FI_LOG_WARN : FI_LOG_INFO;
  for (size_t i = speakers.size(); i-- > 0;) {
    const fi_provider* provider = speakers[i];
    if (!provider || !fi_log_enabled(provider, fi_level, FI_LOG_CORE)) continue;
    const NoCancellation guard;
    const int saved = errno;
    try {
      const std::string line = format_text(format, arguments);
      fi_log(provider, fi_level, FI_LOG_CORE, "netshm", 0, "%s\n", line.c_str());
    } catch (const std::exception&) {
      fi_log(provider, fi_level, FI_LOG_CORE, "netshm", 0, "out of memory\n");
    }
    errno = saved;
    return;
  }
}

}  // namespace log

void throw_error(int code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, format_text(format, args));
}

int report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    log::warn("{}", error.what());
    return -error.code();
  } catch (const std::bad_alloc&) {
    log::warn("out of memory");
    return -FI_ENOMEM;
  } catch (const std::length_error&) {
    log::warn("a size or count is too large to allocate");
    return -FI_ENOMEM;
  } catch (const std::exception& error) {
    log::warn("{}", error.what());
    return -FI_EOTHER;
  }
}

}  // namespace netshm
