#include "core/os/descriptor.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/base/log.hpp"

namespace netshm {
Descriptor::Descriptor(int fd) : fd_(fd < 0 ? -1 : fd) { set_close_on_fork(fd, true); }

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

void Descriptor::release() { set_close_on_fork(std::exchange(fd_, -1), false); }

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

size_t descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

bool exceeds_our_share(const Descriptor& newest) {
  const size_t limit = descriptor_limit();
  // What is left of our half is for endpoints that are opened later. The kernel gives out the
  // lowest free number, so that tells how many are in use, the application's too.
  return descriptors_held() > limit / 16 * 7 || static_cast<size_t>(newest.get()) >= limit / 8 * 7;
}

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
