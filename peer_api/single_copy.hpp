// An optional part of the contract: the payload of a rendezvous goes straight from the sender's
// memory to the receiver's, and not through the channel.
#pragma once

#include <array>

#include "core/base/io_list.hpp"
#include "core/base/list.hpp"
#include "peer_api/channel.hpp"

namespace netshm {

/// A descriptor tells the receiver's path where the payload is. It travels in the RTS frame.
constexpr size_t kLongestDescriptor = 96;

/// Memory that a peer may fetch.
struct SingleCopySource {
  IoList source;
  uint32_t handle = 0;             // for the path's own use
  bool peer_has_finished = false;  // tells withdraw() that the peer has answered, and pulls no more
};

/// Memory to fill from a peer's SingleCopySource.
struct SingleCopySink {
  /// The path reports the end of a pull, from Transport::poll. If the pull failed, the engine has
  /// the bytes sent through the channel instead.
  virtual void pulled(bool succeeded) noexcept = 0;

  Channel* channel = nullptr;
  IoList target;
  size_t expected = 0;  // how many bytes of the target to fill
  size_t descriptor_size = 0;
  std::array<std::byte, kLongestDescriptor> descriptor;  // from the peer's expose(), so untrusted
  Hook path_hook;                                        // for the path's own use

 protected:
  ~SingleCopySink() = default;
};

/// One transport's single-copy transfers. The rules of Channel's methods hold for these too.
class SingleCopier {
 public:
  /// Lets the channel's peer fetch the source. Returns the size of the descriptor, or 0 to decline.
  virtual size_t expose(Channel& channel, SingleCopySource& source,
                        MutableBytes descriptor) noexcept = 0;
  /// After this no pull of the source succeeds.
  virtual void withdraw(SingleCopySource& source) noexcept = 0;
  /// Starts to fill the sink, or returns false.
  virtual bool pull(SingleCopySink& sink) noexcept = 0;
  /// Stops a pull. If it returns true, nobody writes the target any more and no report comes.
  /// Otherwise the peer is in the middle of a write, and the engine asks again or awaits the
  /// report. A path does not report a channel as closed while this would return false.
  virtual bool abandon(SingleCopySink& sink) noexcept = 0;

 protected:
  ~SingleCopier() = default;
};

/// A path that has this can also copy from device to device, by lending its peers the handles of
/// CUDA allocations. The SingleCopier of any other path is given host memory alone.
class DeviceHandles {
 public:
  /// The application may be about to free this allocation, so peers must unmap it. The call is
  /// repeated until it returns true, which must happen within a bounded time.
  virtual bool release(uint64_t allocation) = 0;

 protected:
  ~DeviceHandles() = default;
};

}  // namespace netshm
