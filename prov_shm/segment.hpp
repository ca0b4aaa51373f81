#pragma once

#include <bitset>
#include <optional>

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

  /// Nothing if there is no ring or no memory left.
  std::optional<uint32_t> take_ring();
  /// The ring's writer must have hung up, or it could write into the next link's ring.
  void give_back_ring(uint32_t index) { used_.reset(index); }
  /// The same two for the large rings.
  std::optional<uint32_t> take_large_ring();
  void give_back_large_ring(uint32_t index) { large_used_.reset(index); }
  /// These allocate the pages of the pool or of a gate, and return false if there is no memory.
  bool prepare_pool();
  bool prepare_gate(uint32_t index) const { return allocate(&layout().gates[index], sizeof(Gate)); }

  /// Maps a peer's file, which must be a Layout that cannot shrink.
  static Mapping map_peer(const Descriptor& file);

 private:
  bool allocate(const void* start, size_t size) const;

  Descriptor file_;
  Mapping mapping_;
  std::bitset<kRings> used_;
  std::bitset<kLargeRings> large_used_;
  bool pool_ready_ = false;
};

}  // namespace netshm::shm
