#pragma once

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "core/base/log.hpp"
#include "core/os/descriptor.hpp"
#include "core/os/memory_map.hpp"
#include "prov_shm/layout.hpp"
#include "prov_shm/shared_file.hpp"

namespace netshm::shm {

/// A context's own Layout, in a sealed memfd: nothing in /dev/shm can fill, collide or leak, and no
/// peer can shrink it under us. Pages are allocated before they are touched, so that a lack of
/// memory is an error and never a SIGBUS.
class Segment {
 public:
  Segment()
      : file_(make_sparse_sealed_file("netshm", sizeof(Layout))), mapping_(file_, sizeof(Layout)) {
    // Every peer gets this descriptor, and must be unable to grow the file or to seal it further.
    checked(fcntl(file_.get(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL), "sealing");
    // The NUMA policy belongs to the file, so it also places the pages that a peer touches first.
    if (unsigned node = 0; getcpu(nullptr, &node) == 0)
      prefer_node(mapping_.data(), sizeof(Layout), static_cast<int>(node));
    if (!allocate(mapping_.data(), offsetof(Layout, controls)))
      checked(-1, "allocating shared memory");
  }

  Layout& layout() const { return *static_cast<Layout*>(mapping_.data()); }
  const Descriptor& file() const { return file_; }

  /// Allocates the pages of one part of the layout. Returns false if there is no memory.
  bool prepare(const auto& part) const { return allocate(&part, sizeof part); }

  /// Maps a peer's file, which must be a Layout that cannot shrink.
  static Mapping map_peer(const Descriptor& file) {
    if (!cannot_shrink(file) || size_of_file(file) != sizeof(Layout))
      throw Violation("shared memory that is not a sealed segment of our layout");
    return {file, sizeof(Layout)};
  }

 private:
  bool allocate(const void* start, size_t size) const {
    const NoCancellation guard;
    const off_t offset =
        static_cast<const std::byte*>(start) - static_cast<std::byte*>(mapping_.data());
    return TEMP_FAILURE_RETRY(fallocate(file_.get(), 0, offset, static_cast<off_t>(size))) == 0 ||
           errno == EOPNOTSUPP || errno == ENOSYS;
  }

  Descriptor file_;
  Mapping mapping_;
};

}  // namespace netshm::shm
