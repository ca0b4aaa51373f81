// The messages by which two contexts make a channel, over a Unix socket.
//
//   caller                      listener
//   hello      ->                            these two only with an authorisation key: nobody
//              <-  challenge                 hands over memory to one who has not shown it
//   join       ->                            with the caller's memfd and a ring in it
//              <-  welcome, or refusal       the same for the listener
//   ready      ->                            now neither side can fail to map the other's
//
// The socket then stays open: its hang-up tells of a close or a death.
#pragma once

#include "core/address.hpp"
#include "core/descriptor.hpp"
#include "core/secret.hpp"
#include "engine/frame.hpp"

namespace netshm::shm {

struct Greeting {
  enum class Type : uint8_t { hello, challenge, join, welcome, ready, refusal, knock };
  enum class Refusal : uint8_t { version, key, resources };

  // In every version, the first three bytes are these.
  uint8_t version = kProtocolVersion;
  Type type{};
  Refusal refusal{};
  uint8_t context = 0;
  uint32_t ring = 0;  // the one that the receiver of this message is to write
  uint64_t inject_size = 0;
  uint64_t doorbell = 0;
  uint64_t cookie = 0;  // found at cookie_address in the sender's process, and in no other
  uint64_t cookie_address = 0;
  uint64_t nonce = 0;
  Signature proof;
  uint8_t name_size = 0;
  std::array<std::byte, Address::kCapacity> name{};
};

/// Returns 0 or an errno. `file` may be null.
int send_greeting(const Descriptor& socket, const Greeting& greeting, const Descriptor* file);

enum class Heard { nothing, greeting, hang_up };
/// A message of another version or size comes back as a refusal for its version.
Heard receive_greeting(const Descriptor& socket, Greeting& greeting, Descriptor& file);

/// The name at which a context listens. Its scope is that in which the address is unique.
std::string listener_name(const ContextAddress& name);

}  // namespace netshm::shm
