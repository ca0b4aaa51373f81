#include "prov_shm/segment.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "core/base/log.hpp"
#include "core/os/memory_map.hpp"
#include "prov_shm/shared_file.hpp"

namespace netshm::shm {
namespace {

template <size_t kCount, class Prepare>
std::optional<uint32_t> take_first_free(std::bitset<kCount>& used, Prepare prepare) {
  uint32_t index = 0;
  while (index < kCount && used[index]) ++index;
  if (index == kCount || !prepare(index)) return {};
  used.set(index);
  return index;
}

}  // namespace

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

std::optional<uint32_t> Segment::take_ring() {
  return take_first_free(used_, [this](uint32_t index) {
    return allocate(&layout().rings[index], sizeof layout().rings[index]) &&
           allocate(&layout().controls[index], sizeof(RingControl));
  });
}

std::optional<uint32_t> Segment::take_large_ring() {
  return take_first_free(large_used_, [this](uint32_t index) {
    return allocate(&layout().large_rings[index], sizeof layout().large_rings[index]);
  });
}

bool Segment::prepare_pool() {
  if (!pool_ready_) pool_ready_ = allocate(layout().pool.data(), layout().pool.size());
  return pool_ready_;
}

Mapping Segment::map_peer(const Descriptor& file) {
  if (!cannot_shrink(file) || size_of_file(file) != sizeof(Layout))
    throw Violation("shared memory that is not a sealed segment of our layout");
  return {file, sizeof(Layout)};
}

}  // namespace netshm::shm
