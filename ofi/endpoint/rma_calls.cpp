// fi_rma(3).
#include "ofi/endpoint/calls.hpp"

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

/// Out of line, so that the fast paths need no room for a Request.
[[gnu::noinline]] ssize_t submit_rma(EndpointHandle& ep, const fi_msg_rma& msg, Kind kind,
                                     uint64_t flags) {
  return ep.submit(request_of(msg, kind, flags), {msg.desc});
}

/// An access with one buffer.
[[gnu::noinline]] ssize_t submit_rma(EndpointHandle& ep, Kind kind, const void* buffer, void* desc,
                                     fi_addr_t peer, fi_rma_iov range, uint64_t data, void* context,
                                     uint64_t flags) {
  const iovec whole{const_cast<void*>(buffer), range.len};
  return submit_rma(ep, {&whole, &desc, 1, peer, &range, 1, context, data}, kind, flags);
}

template <Kind K, bool kDevices>
[[gnu::always_inline]] inline ssize_t access_one(EndpointHandle& ep, const void* buffer, void* desc,
                                                 fi_addr_t peer, fi_rma_iov range, void* context,
                                                 uint64_t flags) {
  if (on_host<kDevices>(ep, buffer, range.len, desc)) {
    if (copy_mapped<K>(ep, buffer, peer, range, {context, flags})) return 0;
    if (ep.access_short<K>(buffer, peer, range, {context, flags})) return 0;
  }
  return submit_rma(ep, K, buffer, desc, peer, range, 0, context, flags);
}

template <Kind K, bool kDevices>
ssize_t access_buffer(EndpointHandle& ep, const void* buffer, size_t size, void* desc,
                      fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  return access_one<K, kDevices>(ep, buffer, desc, peer, {address, size, key}, context,
                                 ep.tx_flags());
}

template <Kind K>
ssize_t access_vector(EndpointHandle& ep, const iovec* parts, void** desc, size_t count,
                      fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  const fi_rma_iov range{address, IoList(array_of(parts, count, "iov")).size(), key};
  return submit_rma(ep, {parts, desc, count, peer, &range, 1, context}, K, ep.tx_flags());
}

template <Kind K, bool kDevices>
ssize_t access_with(EndpointHandle& ep, const fi_msg_rma* given, uint64_t flags) {
  const fi_msg_rma& msg = required(given, "msg");
  const CompletionContext completion{msg.context, user_flags(flags)};
  if (!kDevices && msg.iov_count == 1 && msg.rma_iov_count == 1 && msg.msg_iov && msg.rma_iov &&
      msg.msg_iov->iov_len == msg.rma_iov->len &&
      (copy_mapped<K>(ep, msg.msg_iov->iov_base, msg.addr, *msg.rma_iov, completion) ||
       ep.access_short<K>(msg.msg_iov->iov_base, msg.addr, *msg.rma_iov, completion))) {
    return 0;
  }
  return submit_rma(ep, msg, K, flags);
}

template <bool kDevices>
ssize_t inject_write(EndpointHandle& ep, const void* buffer, size_t size, fi_addr_t peer,
                     uint64_t address, uint64_t key) {
  return access_one<Kind::write, kDevices>(ep, buffer, nullptr, peer, {address, size, key}, nullptr,
                                           kInjectCall);
}

ssize_t write_data(EndpointHandle& ep, const void* buffer, size_t size, void* desc, uint64_t data,
                   fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  return submit_rma(ep, Kind::write, buffer, desc, peer, {address, size, key}, data, context,
                    ep.tx_flags() | FI_REMOTE_CQ_DATA);
}

ssize_t inject_write_data(EndpointHandle& ep, const void* buffer, size_t size, uint64_t data,
                          fi_addr_t peer, uint64_t address, uint64_t key) {
  return submit_rma(ep, Kind::write, buffer, nullptr, peer, {address, size, key}, data, nullptr,
                    kInjectCall | FI_REMOTE_CQ_DATA);
}

template <bool kDevices>
constexpr fi_ops_rma kRmaTable = {
    .size = sizeof(fi_ops_rma),
    .read = call<access_buffer<Kind::read, kDevices>>,
    .readv = call<access_vector<Kind::read>>,
    .readmsg = call<access_with<Kind::read, kDevices>>,
    .write = call<access_buffer<Kind::write, kDevices>>,
    .writev = call<access_vector<Kind::write>>,
    .writemsg = call<access_with<Kind::write, kDevices>>,
    .inject = call<inject_write<kDevices>>,
    .writedata = call<write_data>,
    .injectdata = call<inject_write_data>,
};

}  // namespace

std::array<fi_ops_rma, 2> rma_ops = {kRmaTable<false>, kRmaTable<true>};

Request request_of(const fi_msg_rma& msg, Kind kind, uint64_t flags) {
  Request request{.kind = kind,
                  .completion = {msg.context, flags},
                  .address = msg.addr,
                  .cq_data = flags & FI_REMOTE_CQ_DATA ? msg.data : 0,
                  .remote = array_of(msg.rma_iov, msg.rma_iov_count, "rma_iov")};
  (kind == Kind::read ? request.result : request.data) =
      array_of(msg.msg_iov, msg.iov_count, "msg_iov");
  return request;
}

}  // namespace netshm
