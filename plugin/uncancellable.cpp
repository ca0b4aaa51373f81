// The cancellation points that the data path may reach, each wrapped so that it is none. See
// core/os/cancellation.hpp. CMake reads this list, and has the linker send our calls here.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <cstdint>
#include <ctime>

#include "core/os/cancellation.hpp"

// The linker chooses these names.
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define NETSHM_UNCANCELLABLE(name, Result, parameters, arguments) \
  extern "C" Result __real_##name parameters;                     \
  extern "C" Result __wrap_##name parameters {                    \
    const netshm::NoCancellation guard;                           \
    return __real_##name arguments;                               \
  }

// clang-format off
NETSHM_UNCANCELLABLE(accept4, int, (int fd, sockaddr* from, socklen_t* size, int flags), (fd, from, size, flags))
NETSHM_UNCANCELLABLE(close, int, (int fd), (fd))
NETSHM_UNCANCELLABLE(connect, int, (int fd, const sockaddr* to, socklen_t size), (fd, to, size))
NETSHM_UNCANCELLABLE(epoll_wait, int, (int fd, epoll_event* events, int count, int timeout), (fd, events, count, timeout))
NETSHM_UNCANCELLABLE(eventfd_read, int, (int fd, uint64_t* value), (fd, value))
NETSHM_UNCANCELLABLE(eventfd_write, int, (int fd, uint64_t value), (fd, value))
NETSHM_UNCANCELLABLE(fallocate, int, (int fd, int mode, off_t offset, off_t size), (fd, mode, offset, size))
NETSHM_UNCANCELLABLE(getrandom, ssize_t, (void* out, size_t size, unsigned flags), (out, size, flags))
NETSHM_UNCANCELLABLE(msync, int, (void* start, size_t size, int flags), (start, size, flags))
NETSHM_UNCANCELLABLE(nanosleep, int, (const timespec* time, timespec* left), (time, left))
NETSHM_UNCANCELLABLE(open, int, (const char* path, int flags, mode_t mode), (path, flags, mode))
NETSHM_UNCANCELLABLE(poll, int, (pollfd* fds, nfds_t count, int timeout), (fds, count, timeout))
NETSHM_UNCANCELLABLE(pread, ssize_t, (int fd, void* out, size_t size, off_t offset), (fd, out, size, offset))
NETSHM_UNCANCELLABLE(pwrite, ssize_t, (int fd, const void* in, size_t size, off_t offset), (fd, in, size, offset))
NETSHM_UNCANCELLABLE(read, ssize_t, (int fd, void* out, size_t size), (fd, out, size))
NETSHM_UNCANCELLABLE(recv, ssize_t, (int fd, void* out, size_t size, int flags), (fd, out, size, flags))
NETSHM_UNCANCELLABLE(recvfrom, ssize_t, (int fd, void* out, size_t size, int flags, sockaddr* from, socklen_t* length), (fd, out, size, flags, from, length))
NETSHM_UNCANCELLABLE(recvmmsg, int, (int fd, mmsghdr* messages, unsigned count, int flags, timespec* timeout), (fd, messages, count, flags, timeout))
NETSHM_UNCANCELLABLE(recvmsg, ssize_t, (int fd, msghdr* message, int flags), (fd, message, flags))
NETSHM_UNCANCELLABLE(send, ssize_t, (int fd, const void* in, size_t size, int flags), (fd, in, size, flags))
NETSHM_UNCANCELLABLE(sendmmsg, int, (int fd, mmsghdr* messages, unsigned count, int flags), (fd, messages, count, flags))
NETSHM_UNCANCELLABLE(sendmsg, ssize_t, (int fd, const msghdr* message, int flags), (fd, message, flags))
NETSHM_UNCANCELLABLE(sendto, ssize_t, (int fd, const void* in, size_t size, int flags, const sockaddr* to, socklen_t length), (fd, in, size, flags, to, length))
NETSHM_UNCANCELLABLE(write, ssize_t, (int fd, const void* in, size_t size), (fd, in, size))
// clang-format on
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
