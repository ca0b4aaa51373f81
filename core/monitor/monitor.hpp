// What a process tells the `netshm run` that started it, so that the command can explain a failure
// and sum up the job. The provider itself prints nothing.
//
// A record is one line: a kind, then NAME=VALUE fields, of which "text" is the last and takes the
// rest of the line. docs/internals/protocol.md lists the kinds. Without FI_NET_MONITOR, every call
// here returns at once.
#pragma once

#include <string_view>

#include "core/base/clock.hpp"
#include "core/base/log.hpp"

namespace netshm::monitor {

/// A peer that has been silent for so long is reported, well before FI_NET_PEER_TIMEOUT ends it.
constexpr Duration kSuspiciousSilence = 3s;

/// Signs this process in, unless it has done so. From then on the limits that it meets and its
/// refused calls are passed on too.
void open() noexcept;
bool is_open() noexcept;
/// Waits for the records so far to leave, and returns whether they have.
bool flush(Duration patience = 30ms) noexcept;

enum class Often {
  always,
  once,      // in this process
  sparingly  // at most 16 of the kind in 10 s
};

[[gnu::cold]] void write(std::string_view kind, Often often, fmt::string_view format,
                         fmt::format_args fields) noexcept;

/// It never waits, and may be called with any lock held. `kind` is a literal.
template <class... Args>
void tell(std::string_view kind, Often often, fmt::format_string<const Args&...> format,
          const Args&... fields) noexcept {
  write(kind, often, format, fmt::make_format_args(fields...));
}

}  // namespace netshm::monitor
