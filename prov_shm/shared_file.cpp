#include "prov_shm/shared_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <filesystem>

#include "core/base/log.hpp"
#include "core/os/memory_map.hpp"

namespace netshm::shm {
namespace {

/// Unlike stat, this does not wait for the server of a network file system.
FileId id_at(int directory, const char* path) {
  struct statx status {};
  const int flags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;
  if (statx(directory, path, flags, STATX_TYPE | STATX_INO, &status) != 0 ||
      !S_ISREG(status.stx_mode))
    return {};
  return {makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino};
}

/// Checks the id first, as opening a device has effects, and afterwards, as the path may change.
Descriptor open_by_name(const char* path, FileId id, bool writable) {
  if (id_at(AT_FDCWD, path) != id) return {};
  Descriptor file = Descriptor::open([&] {
    return open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0);
  });
  return id_of(file) == id ? std::move(file) : Descriptor();
}

/// This excludes a memfd of huge pages, which raises SIGBUS once the host has none left.
bool is_in_memory(const Descriptor& file) {
  struct statfs system {};
  return fstatfs(file.get(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

}  // namespace

FileId id_of(const Descriptor& file) { return id_at(file.get(), ""); }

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

std::optional<Descriptor> borrow_descriptor(FileId id, bool writable) {
  std::optional<Descriptor> found;
  for (const std::filesystem::path& link : std::filesystem::directory_iterator("/proc/self/fd")) {
    Descriptor file = Descriptor::borrow(std::stoi(link.filename()));
    if (id_of(file) != id) continue;
    const int mode = fcntl(file.get(), F_GETFL) & (O_ACCMODE | O_PATH);
    if (mode == O_RDWR || (mode == O_RDONLY && !writable)) return file;
    found.emplace();
  }
  return found;
}

std::optional<SharedFile> find_shared_file(const MrEntry& region, MappedFiles setting) {
  const auto none = [&](const char* cause) {
    log::info("peers cannot map a region of {} bytes: {}", region.size, cause);
    return std::nullopt;
  };
  if (region.backing == Backing::may_change)
    return none("its pages may change, since mr_mode lacks FI_MR_ALLOCATED");
  const auto start = uintptr_t(region.start);
  const std::vector<MemoryArea> areas = memory_areas(start, start + region.size);
  const auto area = std::ranges::max_element(areas, {}, &MemoryArea::size);
  if (area == areas.end() || !area->shared || area->size() < region.size / 2)
    return none("it is not in one shared mapping; see FI_SHM_MOVE_REGIONS");
  const bool writable = region.access & FI_REMOTE_WRITE;
  const int needed = PROT_READ | (writable ? PROT_WRITE : 0);
  if ((area->protection & needed) != needed) return none("its pages forbid what its rights allow");

  const FileId id{area->device, area->inode};
  const bool any_file = setting == MappedFiles::all;
  std::optional<Descriptor> file = borrow_descriptor(id, writable);
  if (!file && any_file) file = open_by_name(area->name.c_str(), id, writable);
  if (!file || !*file) return none("its file has no open descriptor that allows its rights");
  if (!any_file && !cannot_shrink(*file))
    return none("its file is not a memfd with F_SEAL_SHRINK; see FI_SHM_MAP_REGIONS");
  return SharedFile{
      std::move(*file), id, {region.start + (area->start - start), area->size()}, area->offset};
}

}  // namespace netshm::shm
