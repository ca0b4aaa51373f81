// The data transfer calls of an endpoint that may be given device memory. Each passes a plain host
// buffer on to the ordinary table, and so to its fast path.
#include "ofi/endpoint/calls.hpp"
#include "ofi/hmem/descriptors.hpp"

namespace netshm {
namespace {

using Ep = EndpointHandle;

[[gnu::always_inline]] inline bool on_host(const Ep& ep, const void* buffer, size_t size,
                                           const void* desc = nullptr) {
  const hmem::Locator& locator = ep.domain().locator();
  return locator.is_plain(desc) || locator.of(buffer, size, desc) == Place::host;
}

template <class Msg>
bool on_host(const Ep& ep, const Msg& msg) {
  return msg.iov_count == 1 && msg.msg_iov &&
         on_host(ep, msg.msg_iov->iov_base, msg.msg_iov->iov_len, msg.desc ? *msg.desc : nullptr);
}

iovec part_of(const void* buffer, size_t size) { return {const_cast<void*>(buffer), size}; }

/// `flags` may hold kSilent, which request_of() would refuse.
ssize_t submit_with(Ep& ep, Request request, uint64_t flags, const Descriptors& descs) {
  request.completion.flags = flags;
  return ep.submit(located(request, ep.domain(), descs));
}

/// `Tag` is uint64_t for the tagged calls, and nothing for the others.
template <class Ops, Ops& kHost, class Msg, class... Tag>
struct DeviceMessages {
  static constexpr Kind kKind = sizeof...(Tag) > 0 ? Kind::tagged : Kind::message;

  static ssize_t transfer(Ep& ep, const fi_msg_tagged& msg, bool receives, uint64_t flags) {
    array_of(msg.msg_iov, msg.iov_count, "iov");
    Request request = request_of(msg, receives, flags & ~kSilent);
    request.kind = kKind;
    return submit_with(ep, request, flags, {msg.desc});
  }
  [[gnu::noinline]] static ssize_t send_one(Ep& ep, iovec part, void* desc, fi_addr_t to,
                                            uint64_t tag, uint64_t data, void* context,
                                            uint64_t flags) {
    return transfer(ep, {&part, &desc, 1, to, tag, 0, context, data}, false, flags);
  }

  static ssize_t recvv(Ep& ep, const iovec* parts, void** desc, size_t count, fi_addr_t from,
                       Tag... tag, Tag... ignore, void* context) {
    return transfer(ep, {parts, desc, count, from, (0 + ... + tag), (0 + ... + ignore), context},
                    true, ep.rx_flags(kKind));
  }
  static ssize_t recv(Ep& ep, void* buffer, size_t size, void* desc, fi_addr_t from, Tag... tag,
                      Tag... ignore, void* context) {
    if (on_host(ep, buffer, size, desc))
      return kHost.recv(&ep, buffer, size, desc, from, tag..., ignore..., context);
    const iovec part{buffer, size};
    void* descs[] = {desc};
    return recvv(ep, &part, descs, 1, from, tag..., ignore..., context);
  }
  static ssize_t recvmsg(Ep& ep, const Msg* msg, uint64_t flags) {
    if (flags & (FI_PEEK | FI_DISCARD) || on_host(ep, required(msg, "msg")))
      return kHost.recvmsg(&ep, msg, flags);
    return submit_with(ep, request_of(*msg, true, flags), flags, {msg->desc});
  }

  static ssize_t send(Ep& ep, const void* buffer, size_t size, void* desc, fi_addr_t to, Tag... tag,
                      void* context) {
    if (on_host(ep, buffer, size, desc))
      return kHost.send(&ep, buffer, size, desc, to, tag..., context);
    return send_one(ep, part_of(buffer, size), desc, to, (0 + ... + tag), 0, context,
                    ep.tx_flags());
  }
  static ssize_t sendv(Ep& ep, const iovec* parts, void** desc, size_t count, fi_addr_t to,
                       Tag... tag, void* context) {
    return transfer(ep, {parts, desc, count, to, (0 + ... + tag), 0, context}, false,
                    ep.tx_flags());
  }
  static ssize_t sendmsg(Ep& ep, const Msg* msg, uint64_t flags) {
    if (on_host(ep, required(msg, "msg"))) return kHost.sendmsg(&ep, msg, flags);
    return submit_with(ep, request_of(*msg, false, flags), flags, {msg->desc});
  }
  static ssize_t senddata(Ep& ep, const void* buffer, size_t size, void* desc, uint64_t data,
                          fi_addr_t to, Tag... tag, void* context) {
    if (on_host(ep, buffer, size, desc))
      return kHost.senddata(&ep, buffer, size, desc, data, to, tag..., context);
    return send_one(ep, part_of(buffer, size), desc, to, (0 + ... + tag), data, context,
                    ep.tx_flags() | FI_REMOTE_CQ_DATA);
  }
  static ssize_t inject(Ep& ep, const void* buffer, size_t size, fi_addr_t to, Tag... tag) {
    if (on_host(ep, buffer, size)) return kHost.inject(&ep, buffer, size, to, tag...);
    return send_one(ep, part_of(buffer, size), nullptr, to, (0 + ... + tag), 0, nullptr,
                    kInjectCall);
  }
  static ssize_t injectdata(Ep& ep, const void* buffer, size_t size, uint64_t data, fi_addr_t to,
                            Tag... tag) {
    if (on_host(ep, buffer, size)) return kHost.injectdata(&ep, buffer, size, data, to, tag...);
    return send_one(ep, part_of(buffer, size), nullptr, to, (0 + ... + tag), data, nullptr,
                    kInjectCall | FI_REMOTE_CQ_DATA);
  }

  static inline Ops table = {sizeof(Ops),    call<recv>,      call<recvv>,   call<recvmsg>,
                             call<send>,     call<sendv>,     call<sendmsg>, call<inject>,
                             call<senddata>, call<injectdata>};
};

struct DeviceRma {
  /// To one remote range, which is as long as the local buffers.
  static ssize_t transfer(Ep& ep, Kind kind, fi_msg_rma msg, fi_rma_iov range, uint64_t flags) {
    for (const iovec& part : array_of(msg.msg_iov, msg.iov_count, "iov")) range.len += part.iov_len;
    msg.rma_iov = &range;
    msg.rma_iov_count = 1;
    return submit_with(ep, request_of(msg, kind, flags & ~kSilent), flags, {msg.desc});
  }
  static ssize_t write_one(Ep& ep, iovec part, void* desc, fi_addr_t peer, fi_rma_iov range,
                           uint64_t data, void* context, uint64_t flags) {
    return transfer(ep, Kind::write, {&part, &desc, 1, peer, nullptr, 0, context, data}, range,
                    flags);
  }

  template <Kind K>
  static ssize_t message(Ep& ep, const fi_msg_rma* msg, uint64_t flags) {
    const Request request = request_of(required(msg, "msg"), K, flags);
    return submit_with(ep, request, flags, {msg->desc});
  }
  template <Kind K>
  static ssize_t vector(Ep& ep, const iovec* parts, void** desc, size_t count, fi_addr_t peer,
                        uint64_t address, uint64_t key, void* context) {
    return transfer(ep, K, {parts, desc, count, peer, nullptr, 0, context}, {address, 0, key},
                    ep.tx_flags());
  }
  static ssize_t read(Ep& ep, void* buffer, size_t size, void* desc, fi_addr_t peer,
                      uint64_t address, uint64_t key, void* context) {
    if (on_host(ep, buffer, size, desc))
      return rma_ops.read(&ep, buffer, size, desc, peer, address, key, context);
    const iovec part{buffer, size};
    return vector<Kind::read>(ep, &part, &desc, 1, peer, address, key, context);
  }
  static ssize_t write(Ep& ep, const void* buffer, size_t size, void* desc, fi_addr_t peer,
                       uint64_t address, uint64_t key, void* context) {
    if (on_host(ep, buffer, size, desc))
      return rma_ops.write(&ep, buffer, size, desc, peer, address, key, context);
    return write_one(ep, part_of(buffer, size), desc, peer, {address, 0, key}, 0, context,
                     ep.tx_flags());
  }
  static ssize_t inject(Ep& ep, const void* buffer, size_t size, fi_addr_t peer, uint64_t address,
                        uint64_t key) {
    if (on_host(ep, buffer, size)) return rma_ops.inject(&ep, buffer, size, peer, address, key);
    return write_one(ep, part_of(buffer, size), nullptr, peer, {address, 0, key}, 0, nullptr,
                     kInjectCall);
  }
  static ssize_t writedata(Ep& ep, const void* buffer, size_t size, void* desc, uint64_t data,
                           fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
    return write_one(ep, part_of(buffer, size), desc, peer, {address, 0, key}, data, context,
                     ep.tx_flags() | FI_REMOTE_CQ_DATA);
  }
  static ssize_t injectdata(Ep& ep, const void* buffer, size_t size, uint64_t data, fi_addr_t peer,
                            uint64_t address, uint64_t key) {
    return write_one(ep, part_of(buffer, size), nullptr, peer, {address, 0, key}, data, nullptr,
                     kInjectCall | FI_REMOTE_CQ_DATA);
  }
};

fi_ops_rma device_rma_ops = {
    .size = sizeof(fi_ops_rma),
    .read = call<DeviceRma::read>,
    .readv = call<DeviceRma::vector<Kind::read>>,
    .readmsg = call<DeviceRma::message<Kind::read>>,
    .write = call<DeviceRma::write>,
    .writev = call<DeviceRma::vector<Kind::write>>,
    .writemsg = call<DeviceRma::message<Kind::write>>,
    .inject = call<DeviceRma::inject>,
    .writedata = call<DeviceRma::writedata>,
    .injectdata = call<DeviceRma::injectdata>,
};

}  // namespace

void use_device_calls(fid_ep& endpoint) {
  endpoint.msg = &DeviceMessages<fi_ops_msg, message_ops, fi_msg>::table;
  endpoint.tagged = &DeviceMessages<fi_ops_tagged, tagged_ops, fi_msg_tagged, uint64_t>::table;
  endpoint.rma = &device_rma_ops;
}

}  // namespace netshm
