// What two contexts say over their Unix socket: the handshake (handshake.hpp), and afterwards the
// few things that must reach a progress thread. The socket's hang-up tells of a close or a death.
#pragma once

#include "core/os/descriptor.hpp"
#include "core/security/admission.hpp"
#include "core/security/secret.hpp"
#include "peer_api/channel.hpp"

namespace netshm::shm {

/// Tells a file from all others on the host.
struct FileId {
  uint64_t device = 0;
  uint64_t inode = 0;

  bool operator==(const FileId&) const = default;
};

/// A part of a region, and the file that holds it. A request has only the key, and the file if the
/// initiator wants a descriptor of it.
struct WindowOffer {
  uint64_t key = 0;
  uint64_t ticket = 0;
  uint64_t first_address = 0;
  uint64_t size = 0;
  uint64_t file_offset = 0;
  uint64_t access = 0;
  uint32_t gate = 0;
  uint16_t counted = 0;
  uint16_t withheld = 0;  // the file is an application's, and comes only on request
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
  uint32_t ring = 0;  // the one that the receiver of this message is to write
  uint64_t inject_size = 0;
  uint64_t incarnation = 0;
  uint64_t doorbell = 0;
  // In `unmap` and `unmapped`, the cookie is a CUDA allocation's id.
  uint64_t cookie = 0;  // found at cookie_address in the sender's process, and in no other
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
/// A message of another version or size comes back as a refusal for its version.
Heard receive_control(const Descriptor& socket, ControlMessage& message, Descriptor& file);

/// The name at which a context listens. Its scope is that in which the address is unique.
std::string listener_name(const ContextAddress& name);

}  // namespace netshm::shm
