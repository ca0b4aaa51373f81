#include "prov_shm/segment.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "core/base/log.hpp"
#include "core/os/memory_map.hpp"
#include "prov_shm/shared_file.hpp"

namespace netshm::shm {

Segment::Segment()
    : file_(make_sparse_sealed_file("netshm", sizeof(Layout))), mapping_(file_, sizeof(Layout)) {
  // Every peer gets this descriptor, and must be unable to grow the file or to seal it further.
  checked(fcntl(file_.get(), F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL), "sealing");
  // The NUMA policy belongs to the file, so it also places the pages that a peer touches first.
  if (unsigned node = 0; getcpu(nullptr, &node) == 0)
    prefer_node(mapping_.data(), sizeof(Layout), static_cast<int>(node));
  if (!allocate(mapping_.data(), offsetof(Layout, controls)))
    checked(-1, "allocating shared memory");
}

bool Segment::allocate(const void* start, size_t size) const {
  const NoCancellation guard;
  const off_t offset =
      static_cast<const std::byte*>(start) - static_cast<std::byte*>(mapping_.data());
  return TEMP_FAILURE_RETRY(fallocate(file_.get(), 0, offset, static_cast<off_t>(size))) == 0 ||
         errno == EOPNOTSUPP || errno == ENOSYS;
}

Mapping Segment::map_peer(const Descriptor& file) {
  if (!cannot_shrink(file) || size_of_file(file) != sizeof(Layout))
    throw Violation("shared memory that is not a sealed segment of our layout");
  return {file, sizeof(Layout)};
}

}  // namespace netshm::shm
