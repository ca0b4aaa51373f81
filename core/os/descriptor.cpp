#include "core/os/descriptor.hpp"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <shared_mutex>

#include "core/base/log.hpp"

namespace netshm {
namespace {

// One bit for each descriptor of ours, since a forked child's handler may not lock or allocate.
constexpr int kTrackedDescriptors = 1 << 20;
std::array<std::atomic<uint64_t>, kTrackedDescriptors / 64> owned_descriptors;
std::atomic<unsigned> forks;

std::shared_timed_mutex fork_gate;
thread_local bool holds_fork_gate;

// The wait has a bound because a signal handler may fork on a thread that holds a ForkDelay.
void prepare_fork() {
  holds_fork_gate =
      fork_gate.try_lock_until(std::chrono::system_clock::now() + std::chrono::seconds(1));
}

void resume_in_parent() {
  if (holds_fork_gate) fork_gate.unlock();
}

void close_in_child() {
  std::construct_at(&fork_gate);  // the threads that held it do not exist in the child
  ++forks;
  for (size_t word = 0; word < owned_descriptors.size(); ++word) {
    if (owned_descriptors[word] == 0) continue;
    for (uint64_t bits = owned_descriptors[word].exchange(0); bits != 0; bits &= bits - 1) {
      uncancellably(close, static_cast<int>(word * 64) + std::countr_zero(bits));
    }
  }
}

[[maybe_unused]] const int fork_handler =
    pthread_atfork(prepare_fork, resume_in_parent, close_in_child);

}  // namespace

unsigned fork_depth() { return forks.load(std::memory_order_relaxed); }

ForkDelay::ForkDelay() { fork_gate.lock_shared(); }
ForkDelay::~ForkDelay() { fork_gate.unlock_shared(); }

Descriptor::Descriptor(int fd) : fd_(fd < 0 ? -1 : fd) {
  if (fd >= 0 && fd < kTrackedDescriptors) owned_descriptors[fd / 64] |= 1ULL << (fd % 64);
}

Descriptor Descriptor::borrow(int fd) {
  Descriptor result;
  result.fd_ = fd;
  result.borrowed_ = true;
  return result;
}

Descriptor::~Descriptor() {
  const int fd = fd_;
  if (fd < 0 || borrowed_) return;
  const ForkDelay until_it_is_closed;
  release();
  close(fd);
}

void Descriptor::release() {
  const int fd = std::exchange(fd_, -1);
  if (fd >= 0 && fd < kTrackedDescriptors) owned_descriptors[fd / 64] &= ~(1ULL << (fd % 64));
}

Mapping::Mapping(const Descriptor& file, size_t size, uint64_t offset, bool writable) {
  const ForkDelay until_it_is_marked;
  void* data = mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, file.get(),
                    static_cast<off_t>(offset));
  checked(data == MAP_FAILED ? -1 : 0, "mmap");
  madvise(data, size, MADV_DONTFORK);
  madvise(data, size, MADV_DONTDUMP);
  data_ = data;
  size_ = size;
}

Mapping::~Mapping() {
  if (data_) munmap(data_, size_);
}

void Mapping::include_in_core_dumps() const { madvise(data_, size_, MADV_DODUMP); }

Descriptor make_eventfd() {
  return Descriptor::open(
      [] { return checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"); });
}

Descriptor make_epoll() {
  return Descriptor::open([] { return checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"); });
}

void add_to_epoll(const Descriptor& epoll, int fd) {
  epoll_event event{.events = EPOLLIN};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) != 0 && errno != EEXIST) {
    checked(-1, "epoll_ctl");
  }
}

}  // namespace netshm
