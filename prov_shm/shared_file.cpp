#include "prov_shm/shared_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <filesystem>

#include "core/log.hpp"
#include "core/memory_map.hpp"

namespace netshm::shm {
namespace {

/// Looks before it opens, since opening a device has effects, and after, since the path may change.
Descriptor open_if_behind(const MemoryArea& area, const char* path, bool writable) {
  struct stat status {};
  const auto is_it = [&] {
    return S_ISREG(status.st_mode) && status.st_dev == area.device && status.st_ino == area.inode;
  };
  if (stat(path, &status) != 0 || !is_it()) return {};
  Descriptor file = Descriptor::open([&] {
    return open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0);
  });
  return file && fstat(file.get(), &status) == 0 && is_it() ? std::move(file) : Descriptor();
}

Descriptor open_file_behind(const MemoryArea& area, bool writable) {
  namespace fs = std::filesystem;
  if (Descriptor file = open_if_behind(area, area.name.c_str(), writable)) return file;
  std::error_code error;
  for (const fs::path& link : fs::directory_iterator("/proc/self/fd")) {
    if (fs::read_symlink(link, error).native() != area.name) continue;
    if (Descriptor file = open_if_behind(area, link.c_str(), writable)) return file;
  }
  return {};
}

/// A file of huge pages faults when the pool is empty, whatever its seals.
bool is_in_memory(const Descriptor& file) {
  struct statfs system {};
  return fstatfs(file.get(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

bool seal_file_behind(const MemoryArea& area) {
  const Descriptor file = open_file_behind(area, true);
  return is_in_memory(file) && fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0;
}

}  // namespace

bool cannot_shrink(const Descriptor& file) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  return seals >= 0 && seals & F_SEAL_SHRINK && is_in_memory(file);
}

size_t page_size_of(const Descriptor& file) {
  struct statfs system {};
  const bool huge = fstatfs(file.get(), &system) == 0 && system.f_type == HUGETLBFS_MAGIC;
  return huge ? system.f_bsize : page_size();
}

uint64_t size_of_file(const Descriptor& file) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : 0;
}

std::optional<SharedFile> find_shared_file(MutableBytes region, bool writable, bool may_shrink) {
  const auto none = [&](const char* cause) {
    log::info("peers cannot map a region of {} bytes: {}", region.size(), cause);
    return std::nullopt;
  };
  const auto start = uintptr_t(region.data());
  const std::vector<MemoryArea> areas = memory_areas(start, start + region.size());
  const auto area = std::ranges::max_element(areas, {}, &MemoryArea::size);
  if (area == areas.end() || !area->shared || area->size() < region.size() / 2)
    return none("it is not in one shared mapping; see FI_SHM_MOVE_REGIONS");
  const int needed = PROT_READ | (writable ? PROT_WRITE : 0);
  if ((area->protection & needed) != needed) return none("its pages forbid what its rights allow");
  Descriptor file = open_file_behind(*area, writable);
  if (!file) return none("its file has neither a name nor an open descriptor");
  if (!cannot_shrink(file) && !seal_file_behind(*area) && !may_shrink)
    return none("its file cannot be sealed against truncation; see FI_SHM_MAP_REGIONS");
  return SharedFile{std::move(file), region.subspan(area->start - start, area->size()),
                    area->offset};
}

}  // namespace netshm::shm
