// fi_rma(3).
#include "ofi/endpoint/calls.hpp"
#include "ofi/endpoint/mapped_calls.hpp"

namespace netshm {
namespace {

template <Kind K>
[[gnu::always_inline]] inline bool copy_mapped(EndpointHandle& ep, const void* buffer,
                                               fi_addr_t peer, fi_rma_iov range,
                                               const CompletionContext& completion) {
  const auto copy = [buffer](MutableBytes region) __attribute__((always_inline)) {
    K == Kind::write ? copy_value(region.data(), bytes_at(buffer, region.size()))
                     : copy_value(const_cast<void*>(buffer), region);
  };
  const auto access = K == Kind::write ? mapped::Access::write(range) : mapped::Access::read(range);
  return buffer && access_mapped(ep, peer, access, completion, copy);
}

/// Out of line, so that the fast path needs no room for a Request.
[[gnu::noinline]] ssize_t submit_rma(EndpointHandle& ep, const fi_msg_rma& msg, Kind kind,
                                     uint64_t flags) {
  return ep.submit(request_of(msg, kind, flags));
}

template <Kind K>
ssize_t access_with(EndpointHandle& ep, const fi_msg_rma* given, uint64_t flags) {
  const fi_msg_rma& msg = required(given, "msg");
  if (msg.iov_count == 1 && msg.rma_iov_count == 1 && msg.msg_iov && msg.rma_iov &&
      msg.msg_iov->iov_len == msg.rma_iov->len &&
      copy_mapped<K>(ep, msg.msg_iov->iov_base, msg.addr, *msg.rma_iov,
                     {msg.context, user_flags(flags)})) {
    return 0;
  }
  return submit_rma(ep, msg, K, flags);
}

Request rma_request(const fi_msg_rma& msg, Kind kind, uint64_t flags) {
  Request request{.kind = kind,
                  .completion = {msg.context, flags},
                  .address = msg.addr,
                  .cq_data = flags & FI_REMOTE_CQ_DATA ? msg.data : 0,
                  .remote = array_of(msg.rma_iov, msg.rma_iov_count, "rma_iov")};
  (kind == Kind::read ? request.result : request.data) =
      array_of(msg.msg_iov, msg.iov_count, "msg_iov");
  if (kind == Kind::read) request.target_region = PinnedRegion::named_by(msg.desc, msg.iov_count);
  return request;
}

/// An access to one remote range, which is as long as the local buffers.
[[gnu::noinline]] ssize_t access_range(EndpointHandle& ep, Kind kind, std::span<const iovec> parts,
                                       void** desc, fi_addr_t peer, fi_rma_iov range, uint64_t data,
                                       void* context, uint64_t flags) {
  for (const iovec& part : parts) range.len += part.iov_len;
  return ep.submit(
      rma_request({parts.data(), desc, parts.size(), peer, &range, 1, context, data}, kind, flags));
}

template <Kind K>
ssize_t access_vector(EndpointHandle& ep, const iovec* parts, void** desc, size_t count,
                      fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  return access_range(ep, K, array_of(parts, count, "iov"), desc, peer, {address, 0, key}, 0,
                      context, ep.tx_flags());
}

template <Kind K>
ssize_t access_buffer(EndpointHandle& ep, const void* buffer, size_t size, void* desc,
                      fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  if (copy_mapped<K>(ep, buffer, peer, {address, size, key}, {context, ep.tx_flags()})) return 0;
  if (K == Kind::write &&
      ep.write_short(bytes_at(buffer, size), peer, address, key, {context, ep.tx_flags()}))
    return 0;
  const iovec whole{const_cast<void*>(buffer), size};
  void* descs[] = {desc};
  return access_vector<K>(ep, &whole, K == Kind::read ? descs : nullptr, 1, peer, address, key,
                          context);
}

ssize_t write_buffer(EndpointHandle& ep, const void* buffer, size_t size, fi_addr_t peer,
                     fi_rma_iov range, uint64_t data, void* context, uint64_t flags) {
  const iovec whole{const_cast<void*>(buffer), size};
  return access_range(ep, Kind::write, {&whole, 1}, nullptr, peer, range, data, context, flags);
}

ssize_t inject_write(EndpointHandle& ep, const void* buffer, size_t size, fi_addr_t peer,
                     uint64_t address, uint64_t key) {
  if (copy_mapped<Kind::write>(ep, buffer, peer, {address, size, key}, {nullptr, kInjectCall}))
    return 0;
  if (ep.write_short(bytes_at(buffer, size), peer, address, key, {nullptr, kInjectCall})) return 0;
  return write_buffer(ep, buffer, size, peer, {address, 0, key}, 0, nullptr, kInjectCall);
}

ssize_t write_data(EndpointHandle& ep, const void* buffer, size_t size, void* /*desc*/,
                   uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  return write_buffer(ep, buffer, size, peer, {address, 0, key}, data, context,
                      ep.tx_flags() | FI_REMOTE_CQ_DATA);
}

ssize_t inject_write_data(EndpointHandle& ep, const void* buffer, size_t size, uint64_t data,
                          fi_addr_t peer, uint64_t address, uint64_t key) {
  return write_buffer(ep, buffer, size, peer, {address, 0, key}, data, nullptr,
                      kInjectCall | FI_REMOTE_CQ_DATA);
}

}  // namespace

Request request_of(const fi_msg_rma& msg, Kind kind, uint64_t flags) {
  return rma_request(msg, kind, user_flags(flags));
}

fi_ops_rma rma_ops = {
    .size = sizeof(fi_ops_rma),
    .read = call<access_buffer<Kind::read>>,
    .readv = call<access_vector<Kind::read>>,
    .readmsg = call<access_with<Kind::read>>,
    .write = call<access_buffer<Kind::write>>,
    .writev = call<access_vector<Kind::write>>,
    .writemsg = call<access_with<Kind::write>>,
    .inject = call<inject_write>,
    .writedata = call<write_data>,
    .injectdata = call<inject_write_data>,
};

}  // namespace netshm
