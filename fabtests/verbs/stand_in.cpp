#include "fabtests/verbs/stand_in.hpp"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <optional>
#include <set>
#include <utility>

#undef ibv_query_port
#undef ibv_reg_mr

namespace fabtest::stand_in {
namespace {

constexpr int kGidTable = 255;

// Items behind a descriptor that is readable while there are any.
template <class T>
struct Events {
  ~Events() { close(fd); }
  void push(const T& item) {
    items.push_back(item);
    eventfd_write(fd, 1);
  }
  int pop(T* item) {
    if (eventfd_t one = 0; eventfd_read(fd, &one) != 0) return -1;
    *item = items.front();
    items.pop_front();
    return 0;
  }

  const int fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
  std::deque<T> items;
};

struct Context : ibv_context {
  Events<ibv_async_event> events;
};
struct Channel : ibv_comp_channel {
  Events<ibv_cq*> events;
};
struct Queue : ibv_cq {
  std::deque<ibv_wc> entries;
  bool armed = false;
};
struct Memory : ibv_mr {
  uint64_t address = 0;
  unsigned access = 0;
  std::vector<char> detached;  // its pages, once the process has others at their addresses

  char* pages() { return detached.empty() ? static_cast<char*>(addr) : detached.data(); }
  size_t overlap(std::span<const uint8_t> other) const {
    const auto* start = static_cast<const uint8_t*>(addr);
    return std::max<ptrdiff_t>(
        0, std::min(start + length, other.data() + other.size()) - std::max(start, other.data()));
  }
};
// What the kernel resolves once, and the hardware then uses for every packet.
struct Path {
  ibv_ah_attr route{};
  std::string source;
  int mac = 0;
};
struct Handle : ibv_ah {
  Path path;
};
struct Pair : ibv_qp {
  uint16_t partition_index = 0;
  std::deque<std::pair<uint64_t, ibv_sge>> receives;
  Path path;
  uint32_t peer = 0;
  size_t mtu = 0;
  std::deque<std::pair<ibv_send_wr, ibv_sge>> reads;
};

struct State : Fabric {
  std::recursive_mutex mutex;
  std::map<std::string, ibv_device> devices;
  std::set<Context*> contexts;
  std::map<uint32_t, Memory*> memories;
  std::map<uint32_t, Pair*> pairs;
  uint32_t last_number = 100;
};
State& state = *new State;  // the provider's threads may outlive static destructors

Nic& nic_of(const ibv_context* context) { return state.nics.at(context->device->name); }

ibv_gid gid_of(const std::string& address) {
  ibv_gid gid{};
  inet_pton(AF_INET6, address.c_str(), &gid);
  return gid;
}

int slow_call(const char* call) {
  const auto hook = fabric()->on_slow_call;
  return errno = hook ? hook(call) : 0;
}

int resolve(const Nic& from, const ibv_ah_attr& route, Path& path) {
  state.routes.push_back(route);
  path.route = route;
  if (from.lid != 0) return 0;
  if (!from.gids.contains(route.grh.sgid_index)) return EINVAL;
  path.source = from.gids.at(route.grh.sgid_index).address;
  for (const auto& [name, nic] : state.nics) {
    for (const auto& [index, entry] : nic.gids) {
      if (memcmp(gid_of(entry.address).raw, &route.grh.dgid, sizeof(ibv_gid)) != 0) continue;
      path.mac = nic.mac;
      return 0;
    }
  }
  return ETIMEDOUT;
}

// Null if the packet is lost.
Pair* destination(const Pair& from, const Path& path, uint32_t number, size_t size) {
  const auto found = state.pairs.find(number);
  if (found == state.pairs.end() || size > state.path_mtu) return nullptr;
  Pair& to = *found->second;
  const Nic& here = nic_of(from.context);
  const Nic& there = nic_of(to.context);
  const auto source = here.gids.find(path.route.grh.sgid_index);
  const bool arrives = here.lid != 0 ? there.lid == path.route.dlid
                                     : there.mac == path.mac && source != here.gids.end() &&
                                           source->second.address == path.source;
  const uint16_t ours = here.partitions.at(from.partition_index);
  const uint16_t theirs = there.partitions.at(to.partition_index);
  const bool admitted = ((ours ^ theirs) & 0x7fff) == 0 && (ours | theirs) & 0x8000;
  const bool ready = to.state == IBV_QPS_RTR || to.state == IBV_QPS_RTS;
  return here.active && there.active && arrives && admitted && ready ? &to : nullptr;
}

// Null if the key does not allow it.
char* bytes_at(const Pair& pair, const ibv_sge& range, unsigned access) {
  const auto found = state.memories.find(range.lkey);
  if (found == state.memories.end()) return nullptr;
  Memory& memory = *found->second;
  const uint64_t offset = range.addr - memory.address;
  const bool inside = offset <= memory.length && range.length <= memory.length - offset;
  if (!inside || memory.pd != pair.pd || (memory.access & access) != access) return nullptr;
  return memory.pages() + offset;
}

void complete(ibv_cq* handle, const ibv_wc& entry) {
  auto& queue = *static_cast<Queue*>(handle);
  queue.entries.push_back(entry);
  if (std::exchange(queue.armed, false)) static_cast<Channel*>(queue.channel)->events.push(handle);
}

ibv_wc_status send_datagram(Pair& pair, const ibv_send_wr& request) {
  const ibv_sge& range = *request.sg_list;
  Pair* to = destination(pair, static_cast<Handle*>(request.wr.ud.ah)->path,
                         request.wr.ud.remote_qpn, range.length);
  if (!to || to->receives.empty()) return IBV_WC_SUCCESS;
  if (state.loses && state.loses({bytes_at(pair, range, 0), range.length})) return IBV_WC_SUCCESS;
  const auto [id, room] = to->receives.front();
  to->receives.pop_front();
  if (char* place = bytes_at(*to, room, IBV_ACCESS_LOCAL_WRITE))
    memcpy(place + sizeof(ibv_grh), bytes_at(pair, range, 0), range.length);
  complete(to->recv_cq, {.wr_id = id, .byte_len = range.length + uint32_t{sizeof(ibv_grh)}});
  return IBV_WC_SUCCESS;
}

ibv_wc_status read_remote(Pair& pair, const ibv_send_wr& request, const ibv_sge& range) {
  if (pair.state != IBV_QPS_RTS) return IBV_WC_WR_FLUSH_ERR;
  const Pair* peer = destination(pair, pair.path, pair.peer, pair.mtu);
  if (!peer || peer->peer != pair.qp_num || peer->mtu != pair.mtu || !state.passes_rc ||
      !destination(*peer, peer->path, peer->peer, peer->mtu)) {
    ++state.timed_out_reads;
    return IBV_WC_RETRY_EXC_ERR;
  }
  const char* from =
      bytes_at(*peer, {request.wr.rdma.remote_addr, range.length, request.wr.rdma.rkey},
               IBV_ACCESS_REMOTE_READ);
  char* to = bytes_at(pair, range, IBV_ACCESS_LOCAL_WRITE);
  if (!from || !to) return from ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR;
  memcpy(to, from, range.length);
  return IBV_WC_SUCCESS;
}

void run_reads(Pair& pair) {
  for (; !pair.reads.empty(); pair.reads.pop_front()) {
    const auto& [request, range] = pair.reads.front();
    const ibv_wc_status status = read_remote(pair, request, range);
    if (status != IBV_WC_SUCCESS) pair.state = IBV_QPS_ERR;
    complete(pair.send_cq, {.wr_id = request.wr_id, .status = status});
  }
}

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
  const Locked guard;
  auto& pair = *static_cast<Pair*>(handle);
  if (pair.state != IBV_QPS_RTS && pair.state != IBV_QPS_ERR) return EINVAL;
  for (; request; request = request->next) {
    if (pair.qp_type == IBV_QPT_RC) {
      pair.reads.emplace_back(*request, *request->sg_list);
      state.held_reads += state.holds_reads;
    } else if (const ibv_wc_status status = send_datagram(pair, *request);
               request->send_flags & IBV_SEND_SIGNALED) {
      complete(pair.send_cq, {.wr_id = request->wr_id, .status = status});
    }
  }
  if (!state.holds_reads) run_reads(pair);
  return 0;
}

int post_receive(ibv_qp* pair, ibv_recv_wr* request, ibv_recv_wr** /*refused*/) {
  const Locked guard;
  for (; request; request = request->next)
    static_cast<Pair*>(pair)->receives.emplace_back(request->wr_id, *request->sg_list);
  return 0;
}

int poll_queue(ibv_cq* queue, int most, ibv_wc* out) {
  const Locked guard;
  auto& entries = static_cast<Queue*>(queue)->entries;
  int count = 0;
  for (; count < most && !entries.empty(); entries.pop_front()) out[count++] = entries.front();
  return count;
}

int arm_queue(ibv_cq* queue, int /*solicited_only*/) {
  const Locked guard;
  static_cast<Queue*>(queue)->armed = true;
  return 0;
}

ibv_gid_entry entry_of(const Nic& nic, uint32_t port, uint32_t index) {
  const GidEntry& entry = nic.gids.at(index);
  const bool roce = nic.lid == 0;
  return {gid_of(entry.address), index, port, roce ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB,
          roce ? entry.interface : 0};
}

}  // namespace

Locked::Locked() : guard_(state.mutex) {}
Fabric* Locked::operator->() const { return &state; }

void raise_event(const std::string& nic, ibv_event_type event) {
  const Locked guard;
  for (Context* context : state.contexts) {
    if (context->device->name == nic) context->events.push({{.port_num = 1}, event});
  }
}

void release_reads() {
  const Locked guard;
  state.holds_reads = false;
  for (const auto& [number, pair] : state.pairs) run_reads(*pair);
}

void detach_pages(std::span<const uint8_t> memory) {
  const Locked guard;
  for (const auto& [key, each] : state.memories) {
    if (each->overlap(memory) > 0 && each->detached.empty())
      each->detached.assign(each->pages(), each->pages() + each->length);
  }
}

size_t remotely_readable(std::span<const uint8_t> memory) {
  const Locked guard;
  size_t count = 0;
  for (const auto& [key, each] : state.memories)
    count += each->access & IBV_ACCESS_REMOTE_READ ? each->overlap(memory) : 0;
  return count;
}

#pragma GCC visibility push(default)
extern "C" {

int access(const char* path, int mode) noexcept {
  return strcmp(path, "/dev/infiniband") == 0 ? 0 : faccessat(AT_FDCWD, path, mode, 0);
}

ibv_device** ibv_get_device_list(int* count) {
  const Locked guard;
  // libfabric's own providers would go on to calls that are not here.
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  auto** list = new ibv_device* [state.nics.size() + 1] {};
  int listed = 0;
  for (const auto& [name, nic] : state.nics) {
    if (!strstr(caller.dli_fname, "libnetshm")) break;
    ibv_device& device = state.devices[name];
    name.copy(device.name, sizeof device.name - 1);
    list[listed++] = &device;
  }
  if (count) *count = listed;
  return list;
}
void ibv_free_device_list(ibv_device** list) { delete[] list; }

ibv_fork_status ibv_is_fork_initialized() { return fabric()->fork_status; }
int ibv_fork_init() {
  const Locked guard;
  if (state.fork_status != IBV_FORK_DISABLED) return 0;
  if (state.has_registered) return EINVAL;
  state.fork_status = IBV_FORK_ENABLED;
  return 0;
}

ibv_context* ibv_open_device(ibv_device* device) {
  const Locked guard;
  auto* context = new Context{{.device = device, .cmd_fd = -1}};
  context->async_fd = context->events.fd;
  context->ops.poll_cq = poll_queue;
  context->ops.req_notify_cq = arm_queue;
  context->ops.post_send = post_send;
  context->ops.post_recv = post_receive;
  state.contexts.insert(context);
  return context;
}
int ibv_close_device(ibv_context* context) {
  const Locked guard;
  state.contexts.erase(static_cast<Context*>(context));
  delete static_cast<Context*>(context);
  return 0;
}
int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const Locked guard;
  return static_cast<Context*>(context)->events.pop(event);
}
void ibv_ack_async_event(ibv_async_event* /*event*/) {}

int ibv_query_device(ibv_context* context, ibv_device_attr* limits) {
  const Locked guard;
  *limits = {.max_qp_wr = 4096,
             .max_cqe = 65536,
             .max_qp_rd_atom = 16,
             .max_qp_init_rd_atom = 16,
             .phys_port_cnt = nic_of(context).ports};
  return 0;
}
int ibv_query_port(ibv_context* context, uint8_t /*port*/, _compat_ibv_port_attr* out) {
  if (const int error = slow_call("ibv_query_port")) return error;
  const Locked guard;
  const Nic& nic = nic_of(context);
  *reinterpret_cast<ibv_port_attr*>(out) = {
      .state = nic.active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
      .active_mtu = IBV_MTU_4096,
      .gid_tbl_len = kGidTable,
      .max_msg_sz = 1 << 30,
      .pkey_tbl_len = static_cast<uint16_t>(nic.partitions.size()),
      .lid = nic.lid,
      .link_layer =
          static_cast<uint8_t>(nic.lid == 0 ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND)};
  return 0;
}
int ibv_query_pkey(ibv_context* context, uint8_t /*port*/, int index, __be16* key) {
  const Locked guard;
  *key = htons(nic_of(context).partitions.at(index));
  return 0;
}
int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
                      uint32_t /*flags*/, size_t /*size*/) {
  const Locked guard;
  if (!nic_of(context).gids.contains(index)) return ENODATA;
  *entry = entry_of(nic_of(context), port, index);
  return 0;
}
ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t room,
                             uint32_t /*flags*/, size_t size) {
  const Locked guard;
  if (room * size > UINT16_MAX) return -EINVAL;  // the length of an ioctl's attribute
  const Nic& nic = nic_of(context);
  ssize_t count = 0;
  for (uint32_t port = 1; port <= nic.ports; ++port) {
    for (const auto& [index, entry] : nic.gids) entries[count++] = entry_of(nic, port, index);
  }
  return count;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context}; }
int ibv_dealloc_pd(ibv_pd* domain) { return delete domain, 0; }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, size_t size, uint64_t address,
                         unsigned access) {
  if (slow_call("ibv_reg_mr") != 0) return nullptr;
  const Locked guard;
  const uint32_t key = ++state.last_number;
  state.has_registered = true;
  state.registered.push_back(start);
  state.pinned.emplace(start, size);
  return state.memories[key] =
             new Memory{{domain->context, domain, start, size, 0, key, key}, address, access};
}
ibv_mr* ibv_reg_mr(ibv_pd* domain, void* start, size_t size, int access) {
  return ibv_reg_mr_iova2(domain, start, size, reinterpret_cast<uintptr_t>(start), access);
}
int ibv_dereg_mr(ibv_mr* memory) {
  slow_call("ibv_dereg_mr");
  const Locked guard;
  state.pinned.erase(state.pinned.find(memory->addr));
  state.memories.erase(memory->lkey);
  return delete static_cast<Memory*>(memory), 0;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  auto* channel = new Channel{{context}};
  channel->fd = channel->events.fd;
  return channel;
}
int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return delete static_cast<Channel*>(channel), 0;
}
ibv_cq* ibv_create_cq(ibv_context* context, int /*size*/, void* /*own*/, ibv_comp_channel* channel,
                      int /*vector*/) {
  fabric()->has_registered = true;  // as mlx5 does with its ring
  return new Queue{{context, channel}};
}
int ibv_destroy_cq(ibv_cq* queue) { return delete static_cast<Queue*>(queue), 0; }
int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** queue, void** /*own*/) {
  const Locked guard;
  return static_cast<Channel*>(channel)->events.pop(queue);
}
void ibv_ack_cq_events(ibv_cq* /*queue*/, unsigned /*count*/) {}

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* route) {
  if (slow_call("ibv_create_ah") != 0) return nullptr;
  const Locked guard;
  Path path;
  errno = resolve(nic_of(domain->context), *route, path);
  return errno != 0 ? nullptr : new Handle{{domain->context, domain}, path};
}
int ibv_destroy_ah(ibv_ah* handle) {
  slow_call("ibv_destroy_ah");
  return delete static_cast<Handle*>(handle), 0;
}

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  if (slow_call("ibv_create_qp") != 0) return nullptr;
  const Locked guard;
  if (wanted->qp_type == IBV_QPT_UD && !nic_of(domain->context).has_ud)
    return errno = EOPNOTSUPP, nullptr;
  state.forkable_rings += state.fork_status == IBV_FORK_DISABLED;
  const uint32_t number = ++state.last_number;
  return state.pairs[number] = new Pair{{.context = domain->context,
                                         .pd = domain,
                                         .send_cq = wanted->send_cq,
                                         .recv_cq = wanted->recv_cq,
                                         .qp_num = number,
                                         .qp_type = wanted->qp_type}};
}
int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* attr, int fields) {
  if (const int error = slow_call("ibv_modify_qp")) return error;
  const Locked guard;
  auto& pair = *static_cast<Pair*>(handle);
  if (fields & IBV_QP_PKEY_INDEX) pair.partition_index = attr->pkey_index;
  if (fields & IBV_QP_AV) {
    if (const int error = resolve(nic_of(pair.context), attr->ah_attr, pair.path)) return error;
    pair.peer = attr->dest_qp_num;
    pair.mtu = size_t{128} << attr->path_mtu;
  }
  pair.state = attr->qp_state;
  if (pair.state == IBV_QPS_RESET) pair.receives.clear();
  return 0;
}
int ibv_destroy_qp(ibv_qp* pair) {
  slow_call("ibv_destroy_qp");
  const Locked guard;
  state.pairs.erase(pair->qp_num);
  return delete static_cast<Pair*>(pair), 0;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace fabtest::stand_in
