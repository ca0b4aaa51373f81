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

/// An RTS's descriptor for device memory. The sink tells it from one for host memory by its size.
struct DeviceSource {
  uint32_t slot;
  uint16_t generation;
  uint16_t unused;
  cuda::IpcAddress address;
};
static_assert(sizeof(DeviceSource) <= kLongestDescriptor);

/// Single copies from one range of CUDA memory to another, through the source's IPC handle.
/// A transfer that this class declines is staged through host memory.
///
/// Opening a handle is slow, so the sink keeps the mapping, under the allocation's id, which never
/// repeats. But a mapping keeps the source's memory from being freed, so closing a region waits
/// until the peers have unmapped it. As memory need not be registered, idle mappings expire too.
class DeviceCopy final : public DeviceHandles {
 public:
  static constexpr Duration kIdleLifetime = 250ms;
  enum class Outcome { pending, copied, failed };

  // The source's side.

  static std::optional<cuda::IpcAddress> address_of(const IoList& source);
  /// Remembers, as a transfer ends, that the peer may have mapped the source's allocation.
  void note_lent(Link& link, const IoList& source) noexcept;
  bool release(uint64_t allocation) override;

  // The sink's side.

  bool pull(Link& link, const SingleCopySink& sink) noexcept;
  /// Starts or checks the copy. Any outcome but `pending` also ends the pull.
  Outcome advance(const SingleCopySink& sink) noexcept;
  bool has_started(const SingleCopySink& sink) const { return pulls_.at(&sink).stream.has_value(); }
  /// Whether the device is still writing the target. If not, abandon() may follow.
  bool is_writing(const SingleCopySink& sink) noexcept;
  void abandon(const SingleCopySink& sink) noexcept;
  /// Ends idle mappings. Returns whether any are left.
  bool expire(Time now);

  void hear(Link& link, const ControlMessage& message);
  /// Answers the peers' requests to unmap. Returns true, and must be called again, while the
  /// unmapping is still under way.
  bool answer_unmaps();
  void forget(const Link& link);

 private:
  using Key = std::pair<uint64_t, const Link*>;  // an allocation's id, and the link to the peer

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

  std::map<Key, std::optional<Time>> lent_;  // with the time when we asked the peer to unmap it
  std::multimap<Key, Cached> cache_;         // a mapping for each CUDA context that uses it
  std::set<Key> unanswered_;                 // peers' requests to unmap
  std::unordered_map<const SingleCopySink*, Pull> pulls_;
  size_t copying_ = 0;
};

}  // namespace netshm::shm
