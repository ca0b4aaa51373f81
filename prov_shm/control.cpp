#include "prov_shm/control.hpp"

#include <sys/socket.h>

#include "core/base/log.hpp"

namespace netshm::shm {

int send_control(const Descriptor& socket, const ControlMessage& message, const Descriptor* file) {
  iovec content{const_cast<ControlMessage*>(&message), sizeof message};
  msghdr packet{.msg_iov = &content, .msg_iovlen = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  if (file) {
    packet.msg_control = control.data();
    packet.msg_controllen = control.size();
    cmsghdr* header = CMSG_FIRSTHDR(&packet);
    *header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    store(CMSG_DATA(header), file->get());
  }
  return uncancellably(sendmsg, socket.get(), &packet, MSG_NOSIGNAL) < 0 ? errno : 0;
}

Heard receive_control(const Descriptor& socket, ControlMessage& message, Descriptor& file) {
  iovec content{&message, sizeof message};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  // Room for just one descriptor: the kernel closes any others.
  msghdr packet{nullptr, 0, &content, 1, control.data(), CMSG_LEN(sizeof(int)), 0};
  const ForkDelay until_the_file_is_ours;  // which also holds off pthread_cancel
  ssize_t size = recvmsg(socket.get(), &packet, MSG_CMSG_CLOEXEC);
  // If the peer left one of our messages unread, ECONNRESET comes before its own last messages.
  if (size < 0 && errno == ECONNRESET) size = recvmsg(socket.get(), &packet, MSG_CMSG_CLOEXEC);
  if (size < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOMEM)) return Heard::nothing;
  if (size <= 0) return Heard::hang_up;
  const cmsghdr* header = CMSG_FIRSTHDR(&packet);
  if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof(int))) {
    file = Descriptor(load<int>(CMSG_DATA(header)));
  }
  if (size != sizeof message || packet.msg_flags & MSG_TRUNC ||
      message.version != kProtocolVersion) {
    message = {.type = ControlMessage::Type::refusal, .refusal = ControlMessage::Refusal::version};
  }
  return Heard::message;
}

std::string listener_name(const ContextAddress& name) {
  const Signature digest = Secret().sign({name.address.bytes()});
  return text("netshm.{:016x}{:016x}.{}", digest.words[0], digest.words[1], name.context);
}

}  // namespace netshm::shm
