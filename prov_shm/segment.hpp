#pragma once

#include "core/os/descriptor.hpp"
#include "prov_shm/layout.hpp"

namespace netshm::shm {

/// A context's own Layout, in a sealed memfd: nothing in /dev/shm can fill, collide or leak, and no
/// peer can shrink it under us. Pages are allocated before they are touched, so that a lack of
/// memory is an error and never a SIGBUS.
class Segment {
 public:
  Segment();

  Layout& layout() const { return *static_cast<Layout*>(mapping_.data()); }
  const Descriptor& file() const { return file_; }

  /// Allocates the pages of one part of the layout. Returns false if there is no memory.
  bool prepare(const auto& part) const { return allocate(&part, sizeof part); }

  /// Maps a peer's file, which must be a Layout that cannot shrink.
  static Mapping map_peer(const Descriptor& file);

 private:
  bool allocate(const void* start, size_t size) const;

  Descriptor file_;
  Mapping mapping_;
};

}  // namespace netshm::shm
