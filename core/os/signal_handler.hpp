#pragma once

namespace netshm {

/// Whether a signal handler is among this thread's callers. It allocates nothing.
bool in_signal_handler() noexcept;

}  // namespace netshm
