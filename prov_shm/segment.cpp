#include "prov_shm/segment.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "peer_api/channel.hpp"

namespace netshm::shm {
namespace {

/// The policy belongs to the file, so it holds whichever process touches a page first.
void prefer_own_node(void* memory) {
  unsigned node = 0;
  std::array<unsigned long, 16> nodes{};
  if (getcpu(nullptr, &node) != 0 || node >= nodes.size() * 64) return;
  nodes[node / 64] = 1UL << (node % 64);
  syscall(SYS_mbind, memory, sizeof(Layout), MPOL_PREFERRED, nodes.data(), nodes.size() * 64, 0);
}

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
    : file_(Descriptor::open([] {
        return checked(memfd_create("netshm", MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
      })) {
  if (rlimit size{}; getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur < sizeof(Layout)) {
    fail(FI_ENOSPC, "RLIMIT_FSIZE is below the {} bytes of a shared segment", sizeof(Layout));
  }
  checked(ftruncate(file_.get(), sizeof(Layout)), "sizing shared memory");
  checked(fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), "sealing");
  mapping_ = Mapping(file_, sizeof(Layout));
  prefer_own_node(mapping_.data());
  if (!allocate(mapping_.data(), offsetof(Layout, controls)))
    checked(-1, "allocating shared memory");
}

bool Segment::allocate(const void* start, size_t size) const {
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
  struct stat status {};
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(file.get(), &status) != 0 ||
      status.st_size != sizeof(Layout)) {
    throw Violation("shared memory that is not a sealed segment of our layout");
  }
  return {file, sizeof(Layout)};
}

}  // namespace netshm::shm
