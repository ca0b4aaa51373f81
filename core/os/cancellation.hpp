// pthread_cancel takes effect inside most of libc's system calls, by unwinding the stack. We allow
// that only where a blocking call sleeps. Anywhere else it would abort the process, or leave an
// operation half done.
//
// libfabric's control calls hold a NoCancellation throughout. Sends and polls cannot afford its two
// atomic instructions, so whatever they can reach must guard each cancellation point itself, in
// libc or in another library. Only the UDP device, which enters the kernel in every poll, uses
// syscall(2) instead: libc's call with a guard takes 279 ns on an empty socket, against 262.
#pragma once

#include <pthread.h>

// Null unless the process runs under AddressSanitizer.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_handle_no_return();

namespace netshm {

/// AddressSanitizer is not told when pthread_cancel unwinds the stack. It would leave the unwound
/// frames poisoned, and report an error when their memory is used again.
inline void before_cancellation_point() {
  if (__asan_handle_no_return) __asan_handle_no_return();
}

/// While this lives, a request to cancel the thread stays pending.
class NoCancellation {
 public:
  NoCancellation() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancellation(const NoCancellation&) = delete;
  NoCancellation& operator=(const NoCancellation&) = delete;
  ~NoCancellation() { pthread_setcancelstate(before_, &before_); }

 private:
  int before_ = PTHREAD_CANCEL_ENABLE;
};

/// Calls one function of libc under a NoCancellation.
auto uncancellably(auto function, auto... arguments) {
  const NoCancellation guard;
  return function(arguments...);
}

}  // namespace netshm
