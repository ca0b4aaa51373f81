#include "prov_shm/moved_memory.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "core/os/cancellation.hpp"
#include "core/os/memory_map.hpp"

namespace netshm::shm {
namespace {

constexpr size_t kSmallestMovedRegion = kMiB;

struct PageRange {
  uintptr_t start;
  uintptr_t end;
  size_t size() const { return end - start; }
  bool overlaps(const PageRange& other) const { return start < other.end && other.start < end; }
};

void* pointer_to(uintptr_t address) { return reinterpret_cast<void*>(address); }

/// `transfer` is pread or pwrite, which may do less than they are asked.
void transfer_all(auto transfer, const Descriptor& file, uintptr_t memory, size_t size,
                  uint64_t offset) {
  for (size_t done = 0; done < size;) {
    const ssize_t step = TEMP_FAILURE_RETRY(transfer(
        file.get(), pointer_to(memory + done), size - done, static_cast<off_t>(offset + done)));
    if (checked(step, "copying a region") == 0) fail(FI_EIO, "a region's file has ended early");
    done += step;
  }
}

/// Pages that were never touched are skipped: a symmetric heap is mostly those.
void copy_touched_pages(PageRange pages, const Descriptor& file) {
  constexpr uint64_t kPresentOrSwapped = 3ULL << 62;
  constexpr size_t kPagesAtOnce = 4096;
  const Descriptor page_map =
      Descriptor::open([] { return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC, 0); });
  const size_t page = page_size();
  const auto touched = [](uint64_t entry) { return (entry & kPresentOrSwapped) != 0; };
  std::vector<uint64_t> entries;
  for (uintptr_t at = pages.start; at < pages.end; at += entries.size() * page) {
    // If the kernel does not tell, all count as touched.
    entries.assign(std::min((pages.end - at) / page, kPagesAtOnce), kPresentOrSwapped);
    std::ignore = pread(page_map.get(), entries.data(), entries.size() * sizeof(uint64_t),
                        static_cast<off_t>(at / page * sizeof(uint64_t)));
    for (auto last = entries.begin(); last != entries.end();) {
      const auto first = std::find_if(last, entries.end(), touched);
      last = std::find_if_not(first, entries.end(), touched);
      const uintptr_t from = at + (first - entries.begin()) * page;
      transfer_all(pwrite, file, from, (last - first) * page, from - pages.start);
    }
  }
}

/// Pages that are mapped elsewhere first, and then take the place of a range all at once. An mmap
/// with MAP_FIXED would not do: if it fails, it may leave nothing in the range.
class Replacement {
 public:
  Replacement(PageRange place, int flags, int fd)
      : place_(place), pages_(mmap(nullptr, place.size(), PROT_READ | PROT_WRITE, flags, fd, 0)) {
    checked(pages_ == MAP_FAILED ? -1 : 0, "mmap");
  }
  Replacement(const Replacement&) = delete;
  ~Replacement() {
    if (pages_) munmap(pages_, place_.size());
  }

  /// Copies in what the file holds of `area`, and takes on that area's protection.
  void fill(const Descriptor& file, const MemoryArea& area) {
    const uint64_t end = area.offset + area.size();
    for (uint64_t at = area.offset; at < end;) {
      const off_t data = lseek(file.get(), static_cast<off_t>(at), SEEK_DATA);
      if (data < 0 && errno == ENXIO) break;  // only a hole is left
      const uint64_t from = std::min<uint64_t>(checked(data, "lseek"), end);
      at = std::min<uint64_t>(checked(lseek(file.get(), data, SEEK_HOLE), "lseek"), end);
      transfer_all(pread, file, uintptr_t(pages_) + (from - area.offset), at - from, from);
    }
    checked(mprotect(pages_, area.size(), area.protection), "mprotect");
  }

  bool take_place() noexcept {
    if (mremap(pages_, place_.size(), place_.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
               pointer_to(place_.start)) == MAP_FAILED)
      return false;
    pages_ = nullptr;
    return true;
  }

 private:
  const PageRange place_;
  void* pages_;
};

struct MovedPages {
  PageRange pages;
  Descriptor file;

  /// Copies the pages that are still mapped from our file. The application may have unmapped some.
  std::list<Replacement> copy_out() const {
    struct stat status {};
    checked(fstat(file.get(), &status), "fstat");
    constexpr int kPrivate = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    std::list<Replacement> copies;
    for (const MemoryArea& area : memory_areas(pages.start, pages.end)) {
      if (area.inode == status.st_ino && area.device == status.st_dev &&
          area.offset == area.start - pages.start) {
        copies.emplace_back(PageRange{area.start, area.end}, kPrivate, -1).fill(file, area);
      }
    }
    return copies;
  }
};

/// The regions of all domains, since they may overlap.
struct MoveRegistry {
  std::recursive_mutex mutex;  // the application's fork handlers may register and close regions
  std::list<PageRange> regions;
  std::list<MovedPages> moved;
  std::list<Replacement> for_child;

  bool in_use(const PageRange& pages) const {
    return std::ranges::any_of(regions, [&](const auto& each) { return each.overlaps(pages); });
  }
};

// The child's fork handler needs the parent's registry, and per_process() would make a new one.
thread_local MoveRegistry* registry_at_fork;

void copy_for_child() {
  registry_at_fork = nullptr;
  if (!succeeds([] { registry_at_fork = &per_process<MoveRegistry>(); })) return;
  MoveRegistry& registry = *registry_at_fork;
  const NoCancellation guard;
  registry.mutex.lock();
  for (const MovedPages& each : registry.moved) {
    if (succeeds([&] { registry.for_child.splice(registry.for_child.end(), each.copy_out()); }))
      continue;
    log::warn("a moved region could not be copied, so a forked child will not have it");
    madvise(pointer_to(each.pages.start), each.pages.size(), MADV_DONTFORK);
  }
}

void drop_copies_in_parent() {
  if (!registry_at_fork) return;
  registry_at_fork->for_child.clear();
  std::exchange(registry_at_fork, nullptr)->mutex.unlock();
}

void take_copies_in_child() {
  if (!registry_at_fork) return;
  for (Replacement& copy : std::exchange(registry_at_fork, nullptr)->for_child) copy.take_place();
}

/// Why these pages cannot move, or null if they can.
const char* obstacle_to_moving(PageRange pages) {
  if (registry_at_fork) return "it is registered in a fork handler";
  const std::vector<MemoryArea> areas = memory_areas(pages.start, pages.end);
  if (areas.size() != 1 || areas[0].size() != pages.size())
    return "it is not one kind of memory throughout";
  const MemoryArea& area = areas[0];
  if (area.inode != 0 || area.protection != (PROT_READ | PROT_WRITE))
    return "it is not private, anonymous and writable";
  pthread_attr_t thread;
  void* stack = nullptr;
  size_t stack_size = 0;
  if (pthread_getattr_np(pthread_self(), &thread) == 0) {
    pthread_attr_getstack(&thread, &stack, &stack_size);
    pthread_attr_destroy(&thread);
  }
  const bool on_stack =
      area.name == "[stack]" || pages.overlaps({uintptr_t(stack), uintptr_t(stack) + stack_size});
  return on_stack ? "it is on a stack" : nullptr;
}

void move_pages(MoveRegistry& registry, PageRange pages) {
  const size_t size = pages.size();
  const char* obstacle =
      registry.in_use(pages) ? "another region overlaps it" : obstacle_to_moving(pages);
  if (obstacle) return log::info("a region of {} bytes is not moved: {}", size, obstacle);
  std::list<MovedPages> fresh;
  const Descriptor& file =
      fresh.emplace_back(MovedPages{pages, make_sealed_file("netshm region", size)}).file;
  copy_touched_pages(pages, file);
  if (!Replacement(pages, MAP_SHARED, file.get()).take_place())
    fail(FI_ENOMEM, "a region of {} bytes is not moved: mremap has failed", size);
  registry.moved.splice(registry.moved.end(), fresh);
}

class MovedMemory final : public RegionMove {
 public:
  MovedMemory(MutableBytes region, bool for_peers);
  ~MovedMemory() override;

 private:
  std::list<PageRange>::iterator region_;
};

MovedMemory::MovedMemory(MutableBytes region, bool for_peers) {
  // These handlers are registered after those of ForkDelay, so a fork takes our mutex before
  // it waits for those. Our own calls take them in the same order.
  static std::once_flag once;
  std::call_once(once, pthread_atfork, copy_for_child, drop_copies_in_parent, take_copies_in_child);
  const PageRange range{uintptr_t(region.data()), uintptr_t(region.data()) + region.size()};
  auto& registry = per_process<MoveRegistry>();
  const std::lock_guard guard(registry.mutex);
  std::list<PageRange> fresh{range};
  const size_t page = page_size();
  const PageRange pages{round_up(range.start, page), range.end / page * page};
  if (for_peers && region.size() >= kSmallestMovedRegion)
    succeeds([&] { move_pages(registry, pages); });
  has_moved = std::ranges::any_of(registry.moved, [&](const MovedPages& each) {
    return each.pages.overlaps(range) && each.pages.start <= pages.start &&
           pages.end <= each.pages.end;
  });
  region_ = fresh.begin();
  registry.regions.splice(registry.regions.end(), fresh);
}

MovedMemory::~MovedMemory() {
  auto& registry = per_process<MoveRegistry>();
  const std::lock_guard guard(registry.mutex);
  const PageRange range = *region_;
  registry.regions.erase(region_);
  registry.moved.remove_if([&](const MovedPages& each) {
    return each.pages.overlaps(range) && !registry.in_use(each.pages) && succeeds([&] {
             for (Replacement& copy : each.copy_out()) {
               if (!copy.take_place())
                 fail(FI_ENOMEM, "a moved region stays shared: mremap has failed");
             }
           });
  });
}

}  // namespace

std::unique_ptr<RegionMove> move_region(MutableBytes region, bool for_peers,
                                        const Settings& settings) {
  return settings.shm_move_regions ? std::make_unique<MovedMemory>(region, for_peers) : nullptr;
}

}  // namespace netshm::shm
