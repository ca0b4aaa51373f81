#include "core/descriptor.hpp"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>

#include "core/log.hpp"

namespace netshm {
namespace {

// One bit for each descriptor of ours: the child's handler may neither lock nor allocate.
constexpr int kTrackedDescriptors = 1 << 20;
std::array<std::atomic<uint64_t>, kTrackedDescriptors / 64> owned_descriptors;
std::atomic<unsigned> forks;

void close_in_child() {
  ++forks;
  for (size_t word = 0; word < owned_descriptors.size(); ++word) {
    if (owned_descriptors[word] == 0) continue;
    for (uint64_t bits = owned_descriptors[word].exchange(0); bits != 0; bits &= bits - 1) {
      close(static_cast<int>(word * 64) + std::countr_zero(bits));
    }
  }
}

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, close_in_child);

}  // namespace

unsigned fork_depth() { return forks.load(std::memory_order_relaxed); }

Descriptor::Descriptor(int fd) : fd_(fd < 0 ? -1 : fd) {
  if (fd >= 0 && fd < kTrackedDescriptors) owned_descriptors[fd / 64] |= 1ULL << (fd % 64);
}

Descriptor::~Descriptor() {
  const int fd = fd_;
  release();
  if (fd >= 0) close(fd);
}

void Descriptor::release() {
  const int fd = std::exchange(fd_, -1);
  if (fd >= 0 && fd < kTrackedDescriptors) owned_descriptors[fd / 64] &= ~(1ULL << (fd % 64));
}

Mapping::Mapping(const Descriptor& file, size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  checked(data == MAP_FAILED ? -1 : 0, "mmap");
  madvise(data, size, MADV_DONTFORK);
  data_ = data;
  size_ = size;
}

Mapping::~Mapping() {
  if (data_) munmap(data_, size_);
}

Descriptor make_eventfd() {
  return Descriptor(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
}

Descriptor make_epoll() {
  return Descriptor(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"));
}

}  // namespace netshm
