// Non-blocking Unix sockets in the abstract namespace. A name there has the scope of a network
// namespace, needs no file system, and goes with the last descriptor.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string_view>

#include "core/os/descriptor.hpp"

namespace netshm::unix_socket {

struct Name {
  explicit Name(std::string_view name);
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size;
};

Descriptor make(int type);
/// Bound, and listening unless it is a datagram socket.
Descriptor listen_at(std::string_view name, int type);
/// Empty, with errno set, if nobody calls.
Descriptor accept_from(const Descriptor& listener);
/// Of the process at the other end; a uid of -1 if they cannot be had.
ucred credentials_of(const Descriptor& socket);
/// Whether that process is surely of our user. Equal numbers alone do not show it.
bool same_user(const Descriptor& socket);
/// Reads from /proc what same_user() would otherwise read in its first call.
void learn_users();

}  // namespace netshm::unix_socket
