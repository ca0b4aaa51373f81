// Non-blocking Unix sockets in the abstract namespace. A name there has the scope of a network
// namespace, needs no file system, and disappears when its socket is closed.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <string_view>

#include "core/os/descriptor.hpp"

namespace netshm::unix_socket {

struct Name {
  explicit Name(std::string_view name);
  /// One in the file system instead.
  static Name of_file(std::string_view path);
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size;
};

Descriptor make(int type);
/// A socket that is bound to `name`, and listens unless it is a datagram socket.
Descriptor listen_at(std::string_view name, int type);
/// The result is empty, and errno is set, if no connection could be accepted.
Descriptor accept_from(const Descriptor& listener);
/// The credentials of the process at the other end. The uid is -1 if the kernel does not tell.
ucred credentials_of(const Descriptor& socket);
/// Whether that process surely belongs to our user. Within a user namespace, two different users
/// can appear under one uid.
bool same_user(const Descriptor& socket);
/// Reads from /proc what same_user() would otherwise read in its first call.
void learn_users();

}  // namespace netshm::unix_socket
