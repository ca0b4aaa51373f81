#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/log.hpp"
#include "core/os/descriptor.hpp"
#include "core/os/memory_map.hpp"
#include "prov_shm/layout.hpp"
#include "prov_shm/shared_file.hpp"

namespace netshm::shm {

/// One link's large ring, in the segment of either end.
class LargeRingMapping {
 public:
  LargeRingMapping() = default;
  LargeRingMapping(const Descriptor& segment, uint32_t index)
      : lead_(offset_of(index) % page_size()),
        pages_(segment, lead_ + sizeof(LargeRing), offset_of(index) - lead_) {}

  static size_t offset_of(uint32_t index) { return kLargeRingsOffset + index * sizeof(LargeRing); }
  explicit operator bool() const { return pages_.data() != nullptr; }
  LargeRing& ring() const {
    return *reinterpret_cast<LargeRing*>(static_cast<std::byte*>(pages_.data()) + lead_);
  }
  const Mapping& pages() const { return pages_; }

 private:
  size_t lead_ = 0;  // where pages are larger than a ring
  Mapping pages_;
};

/// A context's own Layout, in a sealed memfd: nothing in /dev/shm can fill, collide or leak, and no
/// peer can shrink it under us. Pages are allocated before they are touched, so that a lack of
/// memory is an error and never a SIGBUS.
class Segment {
 public:
  Segment()
      : file_(make_sparse_sealed_file("netshm", kSegmentSize)), mapping_(file_, sizeof(Layout)) {
    // Every peer gets this descriptor, and must be unable to grow the file or to seal it further.
    checked(fcntl(file_.get(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL), "sealing");
    // The NUMA policy belongs to the file, so it also places the pages that a peer touches first.
    if (unsigned node = 0; syscall(SYS_getcpu, nullptr, &node, nullptr) == 0)
      node_ = static_cast<int>(node);
    prefer_node(mapping_.data(), sizeof(Layout), node_);
    if (!allocate(0, offsetof(Layout, controls))) checked(-1, "allocating shared memory");
  }

  Layout& layout() const { return *static_cast<Layout*>(mapping_.data()); }
  const Descriptor& file() const { return file_; }

  /// Allocates the pages of one part of the layout. Returns false if there is no memory.
  bool prepare(Bytes part) const {
    return allocate(part.data() - static_cast<const std::byte*>(mapping_.data()), part.size());
  }
  bool prepare(const auto& part) const { return prepare(bytes_at(&part, sizeof part)); }
  /// Maps and allocates one. The result is empty if there is no memory.
  LargeRingMapping prepare_large_ring(uint32_t index) const {
    LargeRingMapping large;
    if (!succeeds([&] { large = {file_, index}; })) return {};
    prefer_node(large.pages().data(), large.pages().size(), node_);
    if (!allocate(LargeRingMapping::offset_of(index), sizeof(LargeRing))) return {};
    return large;
  }

  /// Maps a peer's file, which must be a Layout that cannot shrink.
  static Mapping map_peer(const Descriptor& file) {
    if (!cannot_shrink(file) || size_of_file(file) != kSegmentSize)
      throw Violation("shared memory that is not a sealed segment of our layout");
    return {file, sizeof(Layout)};
  }

 private:
  bool allocate(size_t offset, size_t size) const {
    const NoCancellation guard;
    return TEMP_FAILURE_RETRY(fallocate(file_.get(), 0, off_t(offset), off_t(size))) == 0 ||
           errno == EOPNOTSUPP || errno == ENOSYS;
  }

  Descriptor file_;
  Mapping mapping_;
  int node_ = -1;
};

}  // namespace netshm::shm
