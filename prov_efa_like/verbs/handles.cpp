#include "prov_efa_like/verbs/handles.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "core/os/memory_map.hpp"

namespace netshm::net::verbs {

UnforkedMappings::Ranges UnforkedMappings::present() {
  Ranges ranges;
  succeeds([&] {
    for (const MemoryArea& area : memory_areas(0, UINTPTR_MAX)) {
      if (area.name.find("/infiniband/uverbs") != std::string::npos)
        ranges.emplace(area.start, area.size());
    }
  });
  return ranges;
}

UnforkedMappings::~UnforkedMappings() {
  for (const auto& [start, size] : present()) {
    if (!before_.contains({start, size}))
      madvise(reinterpret_cast<void*>(start), size, MADV_DONTFORK);
  }
}

CompletionChannel::CompletionChannel(ibv_context* context)
    : channel_(created(ibv_create_comp_channel(context), "ibv_create_comp_channel")),
      fd_(channel_->fd) {
  checked(fcntl(fd(), F_SETFL, O_NONBLOCK), "fcntl");
}

Completions CompletionChannel::make_queue(size_t size) const {
  return {
      created(ibv_create_cq(channel_->context, static_cast<int>(size), nullptr, channel_.get(), 0),
              "ibv_create_cq"),
      [channel = shared_from_this()](ibv_cq* queue) { ibv_destroy_cq(queue); }};
}

void CompletionChannel::drain() const {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  while (ibv_get_cq_event(channel_.get(), &queue, &unused) == 0) ibv_ack_cq_events(queue, 1);
}

QueuePair::QueuePair(ibv_pd* domain, Completions sends, Completions receives,
                     ibv_qp_init_attr wanted)
    : sends_(std::move(sends)), receives_(std::move(receives)) {
  wanted.send_cq = sends_.get();
  wanted.recv_cq = receives_.get();
  pair_.reset(ibv_create_qp(domain, &wanted));
}

void QueuePair::enter(ibv_qp_state state, ibv_qp_attr attr, int fields) const {
  attr.qp_state = state;
  verify(ibv_modify_qp(get(), &attr, IBV_QP_STATE | fields), "ibv_modify_qp");
}

PinnedMemory::PinnedMemory(ibv_pd* domain, size_t size, int node) : pages_(nullptr, {size}) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  checked(pages == MAP_FAILED ? -1 : 0, "mmap");
  pages_.reset(static_cast<std::byte*>(pages));
  madvise(pages, size, MADV_DONTFORK);
  prefer_node(pages, size, node);
  registration_.reset(ibv_reg_mr(domain, pages, size, kLocalWrite));
}

void PinnedMemory::Unmapper::operator()(std::byte* pages) const { munmap(pages, size); }

}  // namespace netshm::net::verbs
