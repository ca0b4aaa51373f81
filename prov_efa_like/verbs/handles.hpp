// RAII owners of libibverbs' objects. A forked child never runs their destructors, because it does
// not close its parent's fids. The child inherits neither their descriptors nor their mappings,
// which would keep the objects alive in the kernel after the parent's death.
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

using OpenDevice = Owned<ibv_context, ibv_close_device>;
using ProtectionDomain = Owned<ibv_pd, ibv_dealloc_pd>;
using Registration = Owned<ibv_mr, ibv_dereg_mr>;
using Completions = std::shared_ptr<ibv_cq>;
using AddressHandle = Owned<ibv_ah, ibv_destroy_ah>;

/// Not the enumerator: the macro ibv_reg_mr combines it with another enum, which C++20 deprecates.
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

/// Has a forked child close a descriptor that belongs to an object of libibverbs. Declare it after
/// that object, which closes the descriptor in this process.
class BorrowedDescriptor {
 public:
  explicit BorrowedDescriptor(int fd) : fd_(fd) {}
  BorrowedDescriptor(const BorrowedDescriptor&) = delete;
  ~BorrowedDescriptor() { fd_.release(); }

 private:
  Descriptor fd_;
};

/// A scope guard: a forked child will not inherit what a driver maps from its device in the scope.
class UnforkedMappings {
 public:
  UnforkedMappings() = default;
  UnforkedMappings(const UnforkedMappings&) = delete;
  ~UnforkedMappings();

 private:
  using Ranges = std::set<std::pair<uintptr_t, size_t>>;
  static Ranges present();

  const Ranges before_ = present();
};

/// One descriptor that signals completions on all queues from make_queue(), which keep it alive.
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

/// Keeps its completion queues alive, because a Worker may hold it after its context has closed.
class QueuePair {
 public:
  /// If the device refuses, get() is null and errno is set.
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

/// Anonymous pages that are registered with the device. A negative NUMA `node` means any.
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
