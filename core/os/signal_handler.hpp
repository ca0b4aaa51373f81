#pragma once

#include <csignal>

namespace netshm {

/// The signals that we may block. A fault whose signal is blocked kills the process, even if the
/// application has a handler that would mend it.
sigset_t all_signals_but_faults();

/// Whether a signal handler is among this thread's callers. It allocates nothing.
bool in_signal_handler() noexcept;

}  // namespace netshm
