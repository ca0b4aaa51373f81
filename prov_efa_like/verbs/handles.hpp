// Owners of libibverbs' objects. A forked child never runs their destructors, because it leaves
// its parent's fids alone; and it inherits neither their descriptors nor their mappings, which
// would keep the objects alive in the kernel.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <set>

#include "core/base/log.hpp"
#include "core/os/descriptor.hpp"

namespace netshm::net::verbs {

template <auto Destroy>
struct Destroyer {
  void operator()(auto* object) const { Destroy(object); }
};
template <class T, auto Destroy>
using Owned = std::unique_ptr<T, Destroyer<Destroy>>;

using ProtectionDomain = Owned<ibv_pd, ibv_dealloc_pd>;
using Registration = Owned<ibv_mr, ibv_dereg_mr>;
using Completions = std::shared_ptr<ibv_cq>;
using AddressHandle = Owned<ibv_ah, ibv_destroy_ah>;

/// A number, because the macro ibv_reg_mr would mix its enumeration with another.
constexpr unsigned kLocalWrite = IBV_ACCESS_LOCAL_WRITE;

/// For the calls that return an errno.
inline void verify(int error, const char* call) {
  if (error != 0) fail(std::abs(error), "{}: {}", call, error_name(std::abs(error)));
}

/// For the calls that return null and set errno.
template <class T>
T* created(T* object, const char* call) {
  if (!object) verify(errno != 0 ? errno : EIO, call);
  return object;
}

/// A descriptor that libibverbs closes here, and we in a child. Declare it after its object.
class BorrowedDescriptor {
 public:
  explicit BorrowedDescriptor(int fd) : fd_(fd) {}
  BorrowedDescriptor(const BorrowedDescriptor&) = delete;
  ~BorrowedDescriptor() { fd_.release(); }

 private:
  Descriptor fd_;
};

/// A child does not inherit what a driver maps from its device while this lives.
class UnforkedMappings {
 public:
  UnforkedMappings() = default;
  UnforkedMappings(const UnforkedMappings&) = delete;
  ~UnforkedMappings();

 private:
  using Ranges = std::set<std::pair<uintptr_t, uintptr_t>>;
  static Ranges present();

  const Ranges before_ = present();
};

/// Tells, through one descriptor, of completions in the queues that it made. They keep it alive.
class CompletionChannel : public std::enable_shared_from_this<CompletionChannel> {
 public:
  explicit CompletionChannel(ibv_context* context);

  int fd() const { return channel_->fd; }
  Completions make_queue(size_t size) const;
  /// Makes the descriptor unreadable. The queues must be armed again.
  void drain() const;

 private:
  const Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  const BorrowedDescriptor fd_;
};

/// It keeps its completion queues alive, so it may outlive its context in the hands of a worker.
class QueuePair {
 public:
  /// It is null, with errno set, if the device refuses.
  QueuePair(ibv_pd* domain, Completions sends, Completions receives, ibv_qp_init_attr wanted);

  ibv_qp* get() const { return pair_.get(); }
  /// Throws if the device refuses.
  void enter(ibv_qp_state state, ibv_qp_attr attr = {}, int fields = 0) const;
  void destroy() { pair_.reset(); }

 private:
  Completions sends_;
  Completions receives_;
  Owned<ibv_qp, ibv_destroy_qp> pair_;
};

/// Registered pages, on a NUMA node if that is not negative.
class PinnedMemory {
 public:
  PinnedMemory(ibv_pd* domain, size_t size, int node);

  /// False if RLIMIT_MEMLOCK, or the device, has no room for them.
  bool registered() const { return registration_ != nullptr; }
  std::byte* data() const { return pages_.get(); }
  ibv_sge element(const std::byte* start, size_t size) const {
    return {reinterpret_cast<uintptr_t>(start), static_cast<uint32_t>(size), registration_->lkey};
  }

 private:
  struct Unmapper {
    size_t size;
    void operator()(std::byte* pages) const;
  };

  std::unique_ptr<std::byte, Unmapper> pages_;
  Registration registration_;
};

}  // namespace netshm::net::verbs
