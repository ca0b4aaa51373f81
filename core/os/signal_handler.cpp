#include "core/os/signal_handler.hpp"

#include <unwind.h>

#include <initializer_list>

namespace netshm {

sigset_t all_signals_but_faults() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
    sigdelset(&signals, fault);
  return signals;
}

// The signal mask would not tell: it may be empty in a handler, and full outside one.
bool in_signal_handler() noexcept {
  int interrupted = 0;
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* found) {
        // The unwinder sets this flag for a frame that a signal has interrupted.
        int& flag = *static_cast<int*>(found);
        _Unwind_GetIPInfo(frame, &flag);
        return flag != 0 ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &interrupted);
  return interrupted != 0;
}

}  // namespace netshm
