#pragma once

#include <map>
#include <memory>
#include <set>
#include <unordered_map>

#include "peer_api/single_copy.hpp"
#include "prov_shm/control.hpp"
#include "prov_shm/cuda_ipc.hpp"
#include "prov_shm/link.hpp"

namespace netshm::shm {

/// The descriptor of a source on a device. Its size tells it from that of host memory.
struct DeviceSource {
  uint32_t slot;
  uint16_t generation;
  uint16_t unused;
  cuda::IpcAddress address;
};
static_assert(sizeof(DeviceSource) <= kLongestDescriptor);

/// Single copies from one range of CUDA memory to another, through the source's IPC handle.
/// Whatever this declines is staged through the host.
///
/// Opening a handle is slow, so the sink keeps the mapping, under the allocation's id, which never
/// repeats. But a mapping keeps its memory from being freed. So closing a region waits until the
/// peers have unmapped it; and since memory need not be registered, an idle mapping ends by itself.
class DeviceCopy final : public DeviceHandles {
 public:
  static constexpr Duration kIdleLifetime = 250ms;
  enum class Outcome { pending, copied, failed };

  // The source's side.

  static std::optional<cuda::IpcAddress> address_of(const IoList& source);
  /// An exposure has ended, and the peer may have mapped it.
  void note_lent(Link& link, const IoList& source) noexcept;
  bool release(uint64_t allocation) override;

  // The sink's side.

  bool pull(Link& link, const SingleCopySink& sink) noexcept;
  /// Unless it is pending, the pull is forgotten.
  Outcome advance(const SingleCopySink& sink) noexcept;
  bool has_started(const SingleCopySink& sink) const { return pulls_.at(&sink).stream.has_value(); }
  /// Whether the device is still writing the target. If not, abandon() may follow.
  bool is_writing(const SingleCopySink& sink) noexcept;
  void abandon(const SingleCopySink& sink) noexcept;
  /// Ends idle mappings. Returns whether any are left.
  bool expire(Time now);

  void hear(Link& link, const ControlMessage& message);
  /// Tells the peers who have asked that their allocations are unmapped. Returns whether to call
  /// again, as some are not yet.
  bool answer_unmaps();
  void forget(const Link& link);

 private:
  using Key = std::pair<uint64_t, const Link*>;  // an allocation, and who has it or has mapped it

  struct Cached {
    std::shared_ptr<cuda::IpcMapping> mapping;
    Time used;
  };
  struct Pull {
    std::shared_ptr<cuda::IpcMapping> mapping;
    Bytes from;
    std::optional<cuda::Stream> stream;  // once it has started
    Outcome outcome = Outcome::pending;
  };

  std::shared_ptr<cuda::IpcMapping> map(Link& link, const cuda::IpcAddress& address,
                                        const void* target);
  static void look_at(Pull& pull) noexcept;

  std::map<Key, std::optional<Time>> lent_;  // and when the peer was asked to unmap it
  std::multimap<Key, Cached> cache_;         // one for each of our CUDA contexts
  std::set<Key> unanswered_;                 // requests to unmap
  std::unordered_map<const SingleCopySink*, Pull> pulls_;
  size_t copying_ = 0;
};

}  // namespace netshm::shm
