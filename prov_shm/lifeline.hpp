// A store to a dead process's memory would succeed, and the hang-up of its socket takes a while to
// be heard. So a process that grants windows holds a robust mutex in a page of its own, which its
// peers map. The kernel marks that mutex before anybody can learn of the death in another way.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/os/descriptor.hpp"

namespace netshm::shm {

/// A peer's page.
class Lifeline {
 public:
  /// This process's page. The caller must be the progress thread, which outlives all contexts.
  static const Descriptor& hold();

  /// Throws unless the file is such a page.
  explicit Lifeline(const Descriptor& file);
  const std::atomic<uint32_t>* futex() const;

 private:
  Mapping mapping_;
};

}  // namespace netshm::shm
