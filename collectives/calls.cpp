// From the calls of fi_collective(3) to checked Arguments.
#include "collectives/calls.hpp"

#include "collectives/address_set.hpp"
#include "collectives/creation.hpp"
#include "collectives/group.hpp"
#include "ofi/endpoint/calls.hpp"

namespace netshm::collectives {
namespace {

/// The limit for one member's share. All shares together then still fit one message.
constexpr size_t kLargestShare = limits::kMessageSize / kMostMembers;

bool reduces(fi_collective_op collective) {
  return collective == FI_ALLREDUCE || collective == FI_REDUCE || collective == FI_REDUCE_SCATTER;
}

bool has_root(fi_collective_op collective) {
  return collective == FI_BROADCAST || collective == FI_REDUCE || collective == FI_SCATTER ||
         collective == FI_GATHER;
}

bool is_supported(fi_collective_op collective, fi_op op, fi_datatype datatype) {
  if (collective == FI_BARRIER) return op == FI_NOOP && datatype == FI_VOID;
  if (reduces(collective)) return op <= FI_BXOR && atomics::kernel_for(op, datatype);
  const bool only_moves = op == FI_NOOP || op == FI_ATOMIC_READ || op == FI_ATOMIC_WRITE;
  return collective <= FI_GATHER && only_moves && atomics::size_of(datatype) > 0;
}

int query(fi_collective_op collective, fi_collective_attr& attr, uint64_t flags) {
  // fi_collective(3) lists FI_SCATTER as a flag, though it is a fi_collective_op.
  if (flags == FI_SCATTER) {
    collective = FI_REDUCE_SCATTER;
  } else {
    allow_flags(flags, 0, "fi_query_collective");
  }
  if (attr.mode != 0) fail(FI_EINVAL, "fi_query_collective: attr->mode is reserved");
  if (!is_supported(collective, attr.op, attr.datatype)) return -FI_EOPNOTSUPP;
  const size_t size = atomics::size_of(attr.datatype);
  attr.datatype_attr = {.count = size > 0 ? kLargestShare / size : 0, .size = size};
  attr.max_members = kMostMembers;
  return 0;
}

void check_data(const Arguments& call) {
  if (!is_supported(call.collective, call.op, call.datatype)) {
    fail(FI_EOPNOTSUPP, "this collective has no operation {} on the datatype {}", int(call.op),
         int(call.datatype));
  }
  if (call.count > kLargestShare || call.count * atomics::size_of(call.datatype) > kLargestShare) {
    fail(FI_EMSGSIZE, "{} elements are above the limit of {} bytes", call.count, kLargestShare);
  }
}

/// The `desc` arguments of a call.
struct BufferDescriptors {
  void* source = nullptr;
  void* result = nullptr;
};

/// Checks the buffers that this member uses, and finds their places.
void locate_buffers(Arguments& call, bool is_root, const hmem::Locator& locator,
                    BufferDescriptors descs) {
  if (call.count == 0) return;
  const bool gives = is_root || call.collective != FI_SCATTER;
  const bool gets = is_root || (call.collective != FI_GATHER && call.collective != FI_REDUCE);
  if (gives && !call.source) fail(FI_EINVAL, "the argument `buf` is null");
  if (gets && !call.result) fail(FI_EINVAL, "the argument `result` is null");
  if (gives) call.source_place = locator.of(call.source, call.count, descs.source);
  if (gets) call.result_place = locator.of(call.result, call.count, descs.result);
}

int try_start(EndpointHandle& endpoint, fi_addr_t address, Arguments call, void* context,
              BufferDescriptors descs, fi_addr_t root) {
  Context& ctx = context_of(endpoint);
  // Older manuals tell a broadcast to pass FI_SEND or FI_RECV. We go by the root's address.
  allow_flags(call.flags,
              NETSHM_SYNC_ENTRY | NETSHM_SYNC_EXIT | FI_COMPLETION | FI_MORE | FI_SEND | FI_RECV |
                  FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE,
              "collective");
  call.flags |= endpoint.tx_flags() & FI_COMPLETION;
  check_data(call);

  const Lock::Guard guard(ctx.lock());
  const auto& groups = Hub::of(endpoint).groups;
  const auto found = groups.find(address);
  if (found == groups.end()) fail(FI_EINVAL, "{:#x} is not a group of this endpoint", address);
  Group& group = *found->second;
  group.require_usable();
  if (has_root(call.collective)) {
    const auto rank = group.mailbox().rank_of(root);
    if (!rank) fail(FI_EINVAL, "the root {:#x} is not a member of the group", root);
    call.root = *rank;
  }
  locate_buffers(call, call.root == group.self(), endpoint.domain().locator(), descs);
  const int result = group.start(call, context);
  if (result != 0) ctx.poll();
  ctx.leave();
  return result;
}

ssize_t start(EndpointHandle& endpoint, fi_addr_t address, const Arguments& call, void* context,
              BufferDescriptors descs = {}, fi_addr_t root = FI_ADDR_NOTAVAIL) {
  const int result = try_start(endpoint, address, call, context, descs, root);
  if (result == -FI_EAGAIN) endpoint.note_refusal();
  return result;
}

ssize_t barrier_with(EndpointHandle& endpoint, fi_addr_t group, uint64_t flags, void* context) {
  flags &= ~(NETSHM_SYNC_ENTRY | NETSHM_SYNC_EXIT);  // a barrier does both anyway
  return start(endpoint, group, {.collective = FI_BARRIER, .flags = flags}, context);
}

ssize_t barrier(EndpointHandle& endpoint, fi_addr_t group, void* context) {
  return barrier_with(endpoint, group, 0, context);
}

ssize_t broadcast(EndpointHandle& endpoint, void* buffer, size_t count, void* desc, fi_addr_t group,
                  fi_addr_t root, fi_datatype datatype, uint64_t flags, void* context) {
  return start(endpoint, group, {FI_BROADCAST, buffer, buffer, count, datatype, FI_NOOP, 0, flags},
               context, {desc, desc}, root);
}

/// `Op` is fi_op for a reduction, and nothing for a collective that only moves data.
template <fi_collective_op Collective, class... Op>
struct DataCalls {
  static ssize_t with_root(EndpointHandle& endpoint, const void* source, size_t count, void* desc,
                           void* result, void* result_desc, fi_addr_t group, fi_addr_t root,
                           fi_datatype datatype, Op... op, uint64_t flags, void* context) {
    Arguments call{Collective, source, result, count, datatype, op...};
    call.flags = flags;
    return start(endpoint, group, call, context, {desc, result_desc}, root);
  }
  static ssize_t for_all(EndpointHandle& endpoint, const void* source, size_t count, void* desc,
                         void* result, void* result_desc, fi_addr_t group, fi_datatype datatype,
                         Op... op, uint64_t flags, void* context) {
    return with_root(endpoint, source, count, desc, result, result_desc, group, FI_ADDR_NOTAVAIL,
                     datatype, op..., flags, context);
  }
};

fi_ops_collective operations = {
    .size = sizeof(fi_ops_collective),
    .barrier = call<barrier>,
    .broadcast = call<broadcast>,
    .alltoall = call<DataCalls<FI_ALLTOALL>::for_all>,
    .allreduce = call<DataCalls<FI_ALLREDUCE, fi_op>::for_all>,
    .allgather = call<DataCalls<FI_ALLGATHER>::for_all>,
    .reduce_scatter = call<DataCalls<FI_REDUCE_SCATTER, fi_op>::for_all>,
    .reduce = call<DataCalls<FI_REDUCE, fi_op>::with_root>,
    .scatter = call<DataCalls<FI_SCATTER>::with_root>,
    .gather = call<DataCalls<FI_GATHER>::with_root>,
    .msg = kUnsupported,  // libfabric has no call that leads here
    .barrier2 = call<barrier_with>,
};

int create_group_on(fid* handle, const netshm_group_attr* attr, fid_mc** out,
                    void* context) noexcept {
  const NoCancellation guard;
  return guarded<int>([&] {
    auto* endpoint = object_behind<EndpointHandle>(handle);
    if (!endpoint) fail(FI_EINVAL, "create_group: `ep` is not an endpoint");
    return create_group(*endpoint, required(attr, "attr"), out, context);
  });
}

netshm_ops_collective extension = {.size = sizeof extension, .create_group = create_group_on};

int open_set(AddressVectorHandle& av, const fi_av_set_attr& attr, fid_av_set** out, void* context) {
  return hand_out<AddressSet>(out, av, attr, context);
}

}  // namespace

constinit const CollectiveCalls kCalls{&operations,           open_set,  join, query,
                                       NETSHM_OPS_COLLECTIVE, &extension};

}  // namespace netshm::collectives
