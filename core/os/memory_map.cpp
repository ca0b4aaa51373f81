#include "core/os/memory_map.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <fstream>

#include "core/base/abi.hpp"
#include "core/base/log.hpp"
#include "core/os/cancellation.hpp"

namespace netshm {
namespace {

MemoryArea parse_area(const std::string& line) {
  MemoryArea area;
  std::array<char, 5> modes{};
  unsigned major = 0;
  unsigned minor = 0;
  uint64_t inode = 0;
  int name_at = 0;
  // NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers
  if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s %" SCNx64 " %x:%x %" SCNu64 " %n",
                  &area.start, &area.end, modes.data(), &area.offset, &major, &minor, &inode,
                  &name_at) != 7) {
    fail(FI_EIO, "/proc/self/maps has a line of an unknown form");
  }
  area.protection = (modes[0] == 'r' ? PROT_READ : 0) | (modes[1] == 'w' ? PROT_WRITE : 0) |
                    (modes[2] == 'x' ? PROT_EXEC : 0);
  area.shared = modes[3] == 's';
  area.device = makedev(major, minor);
  area.inode = inode;
  area.name = line.substr(name_at);
  return area;
}

/// The kernel splits an area where only its madvise flags or NUMA policy differ. We join the parts.
bool continues(const MemoryArea& first, const MemoryArea& second) {
  return first.end == second.start && first.protection == second.protection &&
         first.shared == second.shared && first.device == second.device &&
         first.inode == second.inode && first.name == second.name &&
         (first.inode == 0 || first.offset + first.size() == second.offset);
}

}  // namespace

size_t page_size() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

std::vector<MemoryArea> memory_areas(uintptr_t start, uintptr_t end) {
  const NoCancellation guard;
  std::ifstream maps("/proc/self/maps");
  if (!maps) fail(FI_ENOENT, "/proc/self/maps cannot be read");
  std::vector<MemoryArea> areas;
  for (std::string line; std::getline(maps, line);) {
    MemoryArea area = parse_area(line);
    if (area.start >= end) break;
    if (area.end <= start) continue;
    area.offset += start - std::min(area.start, start);
    area.start = std::max(area.start, start);
    area.end = std::min(area.end, end);
    if (!areas.empty() && continues(areas.back(), area)) {
      areas.back().end = area.end;
    } else {
      areas.push_back(std::move(area));
    }
  }
  return areas;
}

bool overcommit_is_forbidden() {
  const NoCancellation guard;
  return std::ifstream("/proc/sys/vm/overcommit_memory").get() == '2';
}

Descriptor make_sparse_sealed_file(const char* name, size_t size) {
  // Beyond this limit, ftruncate would raise SIGXFSZ.
  if (rlimit most{}; getrlimit(RLIMIT_FSIZE, &most) == 0 && most.rlim_cur < size) {
    fail(FI_ENOMEM, "RLIMIT_FSIZE is below {} bytes of shareable memory", size);
  }
  if (size > INT64_MAX) fail(FI_ENOMEM, "{} bytes are more than a file can hold", size);
  Descriptor file = Descriptor::open([name] {
    return checked(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
  });
  checked(ftruncate(file.get(), static_cast<off_t>(size)), "sizing shareable memory");
  checked(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK), "sealing");
  return file;
}

Descriptor make_sealed_file(const char* name, size_t size) {
  Descriptor file = make_sparse_sealed_file(name, size);
  if (overcommit_is_forbidden() &&
      TEMP_FAILURE_RETRY(fallocate(file.get(), 0, 0, static_cast<off_t>(size))) != 0) {
    fail(FI_ENOMEM, "no room for {} bytes of shareable memory: {}", size, error_name(errno));
  }
  return file;
}

void prefer_node(void* pages, size_t size, int node) {
  std::array<unsigned long, 16> nodes{};
  if (node < 0 || static_cast<size_t>(node) >= nodes.size() * 64) return;
  nodes[node / 64] = 1UL << (node % 64);
  syscall(SYS_mbind, pages, size, MPOL_PREFERRED, nodes.data(), nodes.size() * 64, 0);
}

}  // namespace netshm
