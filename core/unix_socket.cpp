#include "core/unix_socket.hpp"

#include "core/log.hpp"

namespace netshm::unix_socket {

Name::Name(std::string_view name)
    : size(offsetof(sockaddr_un, sun_path) + 1 +
           name.copy(address.sun_path + 1, sizeof address.sun_path - 1)) {}

Descriptor make(int type) {
  return Descriptor(checked(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
}

Descriptor listen_at(std::string_view name, int type) {
  Descriptor socket = make(type);
  const Name where(name);
  checked(bind(socket.get(), where.get(), where.size), "binding a Unix socket");
  if (type != SOCK_DGRAM) checked(listen(socket.get(), SOMAXCONN), "listen");
  return socket;
}

ucred credentials_of(const Descriptor& socket) {
  ucred credentials{0, uid_t(-1), gid_t(-1)};
  socklen_t size = sizeof credentials;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  return credentials;
}

}  // namespace netshm::unix_socket
