// A *lifeline* is a shared page that tells at once whether a process has died.
//
// A store to a dead process's mapped region would succeed, and its socket's hang-up comes too late.
// A process whose regions are mapped therefore holds a robust mutex in this page. The kernel marks
// the mutex before anybody can learn of the death in another way, and each access checks the mark.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/os/descriptor.hpp"

namespace netshm::shm {

/// Our mapping of a peer's lifeline.
class Lifeline {
 public:
  /// Locks this process's own lifeline, and returns its file. Only the progress thread may call
  /// this: the mutex is marked when its holder ends, and that thread outlives all contexts.
  static const Descriptor& hold();

  /// Throws unless the file is such a page.
  explicit Lifeline(const Descriptor& file);
  const std::atomic<uint32_t>* futex() const;

 private:
  Mapping mapping_;
};

}  // namespace netshm::shm
