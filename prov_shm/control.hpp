// What two contexts say over their Unix socket: the handshake (handshake.hpp), and afterwards the
// few things that must reach a progress thread. The socket hangs up when the peer closes or dies.
#pragma once

#include "core/os/descriptor.hpp"
#include "core/security/admission.hpp"
#include "core/security/secret.hpp"
#include "peer_api/channel.hpp"

namespace netshm::shm {

/// Identifies a file on this host.
struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;

  bool operator==(const FileId&) const = default;
};

/// A part of a region that the initiator may map (peer_api/window.hpp), and the file that holds it.
/// A `want_window` message sets only `key`, and also `file` if it asks for that file's descriptor.
struct WindowOffer {
  uint64_t key = 0;
  uint64_t ticket = 0;
  uint64_t first_address = 0;
  uint64_t size = 0;
  uint64_t file_offset = 0;
  uint64_t access = 0;
  uint32_t gate = 0;
  uint16_t counted = 0;
  uint16_t withheld = 0;  // the file is the application's, so its descriptor comes only on request
  FileId file;
};

struct ControlMessage {
  enum class Type : uint8_t {
    hello,
    challenge,
    join,
    welcome,
    ready,
    refusal,
    wake,
    ping,
    pong,
    unmap,
    unmapped,
    calling,
    want_window,
    lifeline,
    window,
    window_closed
  };
  enum class Refusal : uint8_t { version, key, resources };

  // In every version, the first three bytes are these.
  uint8_t version = kProtocolVersion;
  Type type{};
  Refusal refusal{};
  uint8_t context = 0;
  uint32_t ring = 0;  // the ring of the sender's segment that the receiver is to write
  uint64_t inject_size = 0;
  uint64_t incarnation = 0;
  uint64_t doorbell = 0;
  // In `unmap` and `unmapped`, the cookie is a CUDA allocation's id.
  uint64_t cookie = 0;  // a random word at cookie_address in the sender's process; see Process
  uint64_t cookie_address = 0;
  uint64_t nonce = 0;
  Signature proof;
  Token token{};  // the sender's own
  uint8_t name_size = 0;
  std::array<std::byte, Address::kCapacity> name{};
  Credential credential{};  // of the caller's pass
  std::array<uint8_t, 7> unused{};
  WindowOffer window;
};

/// Returns 0 or an errno.
int send_control(const Descriptor& socket, const ControlMessage& message,
                 const Descriptor* file = nullptr);

enum class Heard { nothing, message, hang_up };
/// A message of another version or size is turned into a refusal with Refusal::version.
Heard receive_control(const Descriptor& socket, ControlMessage& message, Descriptor& file);

/// The name of a context's listening socket. Its scope is a network namespace, like an IP's.
std::string listener_name(const ContextAddress& name);

}  // namespace netshm::shm
