#include "core/os/unix_socket.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>

#include "core/base/log.hpp"
#include "core/os/cancellation.hpp"

namespace netshm::unix_socket {
namespace {

struct Users {
  Users() {
    const NoCancellation guard;
    std::ifstream("/proc/sys/kernel/overflowuid") >> unmapped;
    uint64_t inside = 0;
    uint64_t outside = 0;
    uint64_t count = 0;
    std::ifstream("/proc/self/uid_map") >> inside >> outside >> count;
    all_are_mapped = count == UINT32_MAX;
  }

  uid_t unmapped = 65534;  // the uid that a user namespace shows for every user it does not map
  bool all_are_mapped = false;
};

/// To permit a signal, the kernel compares the users themselves, mapped or not. Needs Linux 6.5.
bool may_signal_peer(const Descriptor& socket) {
  constexpr int kPeerPidfd = 77;  // SO_PEERPIDFD
  const Descriptor peer = Descriptor::open([&] {
    int fd = -1;
    socklen_t size = sizeof fd;
    return getsockopt(socket.get(), SOL_SOCKET, kPeerPidfd, &fd, &size) == 0 ? fd : -1;
  });
  return peer && syscall(SYS_pidfd_send_signal, peer.get(), 0, nullptr, 0) == 0;
}

}  // namespace

Name::Name(std::string_view name)
    : size(offsetof(sockaddr_un, sun_path) + 1 +
           name.copy(address.sun_path + 1, sizeof address.sun_path - 1)) {}

Name Name::of_file(std::string_view path) {
  Name name(path);
  std::shift_left(std::begin(name.address.sun_path), std::end(name.address.sun_path), 1);
  return name;
}

Descriptor make(int type) {
  return Descriptor::open([type] {
    return checked(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
  });
}

Descriptor accept_from(const Descriptor& listener) {
  return Descriptor::open(
      [&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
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

void learn_users() { per_process<Users>(); }

bool same_user(const Descriptor& socket) {
  const Users& users = per_process<Users>();
  const uid_t user = credentials_of(socket).uid;
  return user == geteuid() &&
         (user != users.unmapped || users.all_are_mapped || may_signal_peer(socket));
}

}  // namespace netshm::unix_socket
