// pthread_cancel takes effect inside most system calls, by unwinding the stack. That must happen
// only where a blocking call sleeps: anywhere else it would abort, or leave an operation half done.
//
// Putting it off costs two atomic instructions. Control calls do that once, on entry. The calls of
// the data path cannot afford it, so there it is done around each system call instead, by the
// wrappers in plugin/uncancellable.cpp. Those cannot reach into other libraries, so code that calls
// one from the data path, as the verbs device does, holds a NoCancellation itself.
#pragma once

#include <pthread.h>

// Null unless the process runs under AddressSanitizer.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_handle_no_return();

namespace netshm {

/// AddressSanitizer is not told when pthread_cancel unwinds the stack, and would take the marks of
/// the frames that were skipped for errors.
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

}  // namespace netshm
