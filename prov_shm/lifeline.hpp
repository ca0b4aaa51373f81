// A *lifeline* is a shared page that tells at once whether a process has died.
//
// A store to a dead process's mapped region would succeed, and its socket's hang-up comes too late.
// A process whose regions are mapped therefore holds a robust mutex in this page. The kernel marks
// the mutex before anybody can learn of the death in another way, and each access checks the mark.
#pragma once

#include <fcntl.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "core/os/descriptor.hpp"
#include "core/os/kernel_abi.hpp"
#include "core/os/memory_map.hpp"
#include "prov_shm/shared_file.hpp"

namespace netshm::shm {

/// Our mapping of a peer's lifeline.
class Lifeline {
 public:
  /// Locks this process's own lifeline, and returns its file. Only the progress thread may call
  /// this: the mutex is marked when its holder ends, and that thread outlives all contexts.
  static const Descriptor& hold() {
    const auto& own = per_process<OwnLifeline>();
    // We hold the mutex already, unless this is the first call or the progress thread is a new one.
    if (pthread_mutex_trylock(own.mutex()) == EOWNERDEAD) pthread_mutex_consistent(own.mutex());
    return own.file;
  }

  /// Throws unless the file is such a page.
  explicit Lifeline(const Descriptor& file) {
    if (!cannot_shrink(file) || size_of_file(file) < sizeof(pthread_mutex_t))
      fail(FI_EIO, "a peer's lifeline is not a sealed page");
    mapping_ = Mapping(file, sizeof(pthread_mutex_t), 0, false);
  }
  const std::atomic<uint32_t>* futex() const {
    const auto* mutex = static_cast<const pthread_mutex_t*>(mapping_.data());
    return reinterpret_cast<const std::atomic<uint32_t>*>(&mutex->__data.__lock);
  }

 private:
  struct OwnLifeline {
    OwnLifeline() {
      pthread_mutexattr_t kind;
      pthread_mutexattr_init(&kind);
      pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
      pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
      const int error = pthread_mutex_init(mutex(), &kind);
      pthread_mutexattr_destroy(&kind);
      if (error != 0) fail(FI_ENOSYS, "there are no robust mutexes: {}", error_name(error));
      // The mutex holds pointers of ours, which peers should only read. This needs Linux 5.1.
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
    }
    pthread_mutex_t* mutex() const { return static_cast<pthread_mutex_t*>(mapping.data()); }

    Descriptor file = make_sealed_file("netshm lifeline", sizeof(pthread_mutex_t));
    Mapping mapping{file, sizeof(pthread_mutex_t)};
  };

  Mapping mapping_;
};

}  // namespace netshm::shm
