// fi_atomic(3).
#include "ofi/endpoint/calls.hpp"

namespace netshm {
namespace {

using atomics::Family;

size_t bytes_in(size_t count, size_t element) {
  if (count > limits::kAtomicSize || count * element > limits::kAtomicSize)
    fail(FI_EMSGSIZE, "an atomic of {} elements", count);
  return count * element;
}

std::span<const iovec> in_bytes(std::span<const fi_ioc> parts, size_t element, iovec* out) {
  for (size_t i = 0; i < parts.size(); ++i)
    out[i] = {parts[i].addr, bytes_in(parts[i].count, element)};
  return {out, parts.size()};
}

ssize_t atomic_with(EndpointHandle& ep, Family family, const fi_msg_atomic& msg,
                    const fi_msg_fetch& fetch, const fi_msg_compare& compare, uint64_t flags) {
  const AtomicRequest request(family, msg, fetch, compare, flags);
  return ep.submit(request.get(), {msg.desc, fetch.desc, compare.desc});
}

/// The target and the operation: the last arguments of each call that takes no fi_msg_atomic.
struct Aim {
  fi_addr_t peer;
  uint64_t address;
  uint64_t key;
  fi_datatype datatype;
  fi_op op;
  void* context;
};

template <Family F>
[[gnu::noinline]] bool apply_any_mapped(EndpointHandle& ep, Aim aim, size_t count,
                                        const void* operand, const void* compare, void* result,
                                        uint64_t flags) {
  const auto op = load<unsigned>(&aim.op);
  const auto datatype = load<unsigned>(&aim.datatype);
  if ((!operand && op != FI_ATOMIC_READ) || (F != Family::plain && !result) ||
      (F == Family::comparing && !compare) || count > limits::kAtomicSize ||
      ep.domain().locator().meets_devices() || !atomics::valid(F, op, datatype)) [[unlikely]] {
    return false;
  }
  const size_t element = atomics::size_of(datatype);
  const auto access = mapped::Access::atomic({aim.address, count * element, aim.key}, op,
                                             F != Family::plain, element);
  const auto apply = [&](MutableBytes region) __attribute__((always_inline)) {
    atomics::Operation operation{op, datatype, static_cast<const std::byte*>(operand),
                                 static_cast<const std::byte*>(compare),
                                 static_cast<std::byte*>(result)};
    atomics::apply(operation, region);
  };
  return access_mapped(ep, aim.peer, access, {aim.context, flags}, apply);
}

/// The fast path on a mapped region, for a call with one buffer of each kind. Counters and locks
/// add one 64-bit integer, so that case is inlined as a single instruction.
template <Family F>
[[gnu::always_inline]] inline bool apply_mapped(EndpointHandle& ep, const Aim& aim, size_t count,
                                                const void* operand, const void* compare,
                                                void* result, uint64_t flags) {
  constexpr bool kFetches = F == Family::fetching;
  const auto datatype = load<unsigned>(&aim.datatype);
  if (F == Family::comparing || load<unsigned>(&aim.op) != FI_SUM ||
      (datatype != FI_INT64 && datatype != FI_UINT64) || count != 1 || !operand ||
      (kFetches && !result) || ep.domain().locator().meets_devices()) {
    return apply_any_mapped<F>(ep, aim, count, operand, compare, result, flags);
  }
  const auto access = mapped::Access::atomic({aim.address, sizeof(uint64_t), aim.key}, FI_SUM,
                                             kFetches, sizeof(uint64_t));
  const auto add = [&](MutableBytes region) __attribute__((always_inline)) {
    const uint64_t old = __atomic_fetch_add(reinterpret_cast<uint64_t*>(region.data()),
                                            load<uint64_t>(operand), __ATOMIC_SEQ_CST);
    if (kFetches) store(result, old);
  };
  return access_mapped(ep, aim.peer, access, {aim.context, flags}, add);
}

[[gnu::noinline]] ssize_t atomic_on_range(EndpointHandle& ep, Family family, const fi_ioc* parts,
                                          void** desc, size_t count, const fi_msg_fetch& fetch,
                                          const fi_msg_compare& compare, const Aim& aim,
                                          uint64_t flags) {
  const bool only_reads = aim.op == FI_ATOMIC_READ;
  fi_rma_ioc range{aim.address, 0, aim.key};
  for (const fi_ioc& part : only_reads ? array_of<fi_ioc>(fetch.msg_iov, fetch.iov_count, "resultv")
                                       : array_of(parts, count, "iov")) {
    range.count += part.count;
  }
  const fi_msg_atomic msg{parts, desc,         count,  aim.peer,    &range,
                          1,     aim.datatype, aim.op, aim.context, 0};
  return atomic_with(ep, family, msg, fetch, compare, flags);
}

// clang-format off
ssize_t plain_vector(EndpointHandle& ep, const fi_ioc* parts, void** desc, size_t count,
                     fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
  return atomic_on_range(ep, Family::plain, parts, desc, count, {}, {},
                         {peer, address, key, datatype, op, context}, ep.tx_flags());
}

ssize_t plain_buffer(EndpointHandle& ep, const void* buffer, size_t count, void* desc,
                     fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
  if (apply_mapped<Family::plain>(ep, {peer, address, key, datatype, op, context}, count, buffer, nullptr, nullptr, ep.tx_flags()))
    return 0;
  const fi_ioc operands{const_cast<void*>(buffer), count};
  return plain_vector(ep, &operands, &desc, 1, peer, address, key, datatype, op, context);
}

ssize_t plain_inject(EndpointHandle& ep, const void* buffer, size_t count,
                     fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype, fi_op op) {
  if (apply_mapped<Family::plain>(ep, {peer, address, key, datatype, op, nullptr}, count, buffer, nullptr, nullptr, kInjectCall))
    return 0;
  const fi_ioc operands{const_cast<void*>(buffer), count};
  return atomic_on_range(ep, Family::plain, &operands, nullptr, 1, {}, {},
                         {peer, address, key, datatype, op, nullptr}, kInjectCall);
}

ssize_t fetch_vector(EndpointHandle& ep, const fi_ioc* parts, void** desc, size_t count,
                     fi_ioc* results, void** result_desc, size_t result_count,
                     fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
  return atomic_on_range(ep, Family::fetching, parts, desc, count, {results, result_desc, result_count}, {},
                         {peer, address, key, datatype, op, context}, ep.tx_flags());
}

ssize_t fetch_buffer(EndpointHandle& ep, const void* buffer, size_t count, void* desc, void* result, void* result_desc,
                     fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
  if (apply_mapped<Family::fetching>(ep, {peer, address, key, datatype, op, context}, count, buffer, nullptr, result, ep.tx_flags()))
    return 0;
  const fi_ioc operands{const_cast<void*>(buffer), count};
  fi_ioc results{result, count};
  return fetch_vector(ep, &operands, &desc, 1, &results, &result_desc, 1, peer, address, key, datatype, op, context);
}

ssize_t compare_vector(EndpointHandle& ep, const fi_ioc* parts, void** desc, size_t count,
                       const fi_ioc* comparands, void** compare_desc, size_t compare_count,
                       fi_ioc* results, void** result_desc, size_t result_count,
                       fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
  return atomic_on_range(ep, Family::comparing, parts, desc, count, {results, result_desc, result_count},
                         {comparands, compare_desc, compare_count},
                         {peer, address, key, datatype, op, context}, ep.tx_flags());
}

ssize_t compare_buffer(EndpointHandle& ep, const void* buffer, size_t count, void* desc,
                       const void* compare, void* compare_desc, void* result, void* result_desc,
                       fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype datatype, fi_op op, void* context) {
  if (apply_mapped<Family::comparing>(ep, {peer, address, key, datatype, op, context}, count, buffer, compare, result, ep.tx_flags()))
    return 0;
  const fi_ioc operands{const_cast<void*>(buffer), count};
  const fi_ioc comparands{const_cast<void*>(compare), count};
  fi_ioc results{result, count};
  return compare_vector(ep, &operands, &desc, 1, &comparands, &compare_desc, 1, &results, &result_desc, 1,
                        peer, address, key, datatype, op, context);
}
// clang-format on

ssize_t plain_message(EndpointHandle& ep, const fi_msg_atomic* msg, uint64_t flags) {
  return atomic_with(ep, Family::plain, required(msg, "msg"), {}, {}, user_flags(flags));
}

ssize_t fetch_message(EndpointHandle& ep, const fi_msg_atomic* msg, fi_ioc* results,
                      void** result_desc, size_t result_count, uint64_t flags) {
  return atomic_with(ep, Family::fetching, required(msg, "msg"),
                     {results, result_desc, result_count}, {}, user_flags(flags));
}

ssize_t compare_message(EndpointHandle& ep, const fi_msg_atomic* msg, const fi_ioc* comparands,
                        void** compare_desc, size_t compare_count, fi_ioc* results,
                        void** result_desc, size_t result_count, uint64_t flags) {
  return atomic_with(ep, Family::comparing, required(msg, "msg"),
                     {results, result_desc, result_count},
                     {comparands, compare_desc, compare_count}, user_flags(flags));
}

template <Family F>
int valid_count(EndpointHandle& ep, fi_datatype datatype, fi_op op, size_t* count) {
  if (!atomics::valid(F, op, datatype)) return -FI_EOPNOTSUPP;
  const size_t size = ep.core() ? ep.core()->max_size(Kind::atomic) : limits::kAtomicSize;
  required(count, "count") = size / atomics::size_of(datatype);
  return 0;
}

}  // namespace

int query_atomic(Domain& /*domain*/, fi_datatype datatype, fi_op op, fi_atomic_attr* attr,
                 uint64_t flags) {
  if (flags & FI_TAGGED) return -FI_EOPNOTSUPP;
  allow_flags(flags, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC, "fi_query_atomic");
  if (flags == (FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC)) {
    fail(FI_EBADFLAGS, "fi_query_atomic: ask about one family at a time");
  }
  const auto family = flags & FI_COMPARE_ATOMIC ? Family::comparing
                      : flags & FI_FETCH_ATOMIC ? Family::fetching
                                                : Family::plain;
  fi_atomic_attr& result = required(attr, "attr");
  if (!atomics::valid(family, op, datatype)) return -FI_EOPNOTSUPP;
  result.size = atomics::size_of(datatype);
  result.count = limits::kAtomicSize / result.size;
  return 0;
}

AtomicRequest::AtomicRequest(Family family, const fi_msg_atomic& msg, const fi_msg_fetch& fetch,
                             const fi_msg_compare& compare, uint64_t flags) {
  const auto op = load<unsigned>(&msg.op);
  const auto datatype = load<unsigned>(&msg.datatype);
  if (!atomics::valid(family, op, datatype)) {
    fail(FI_EOPNOTSUPP, "this call has no atomic operation {} on datatype {}", op, datatype);
  }
  const size_t element = atomics::size_of(datatype);
  const auto remote = array_of(msg.rma_iov, msg.rma_iov_count, "rma_iov");
  for (size_t i = 0; i < remote.size(); ++i) {
    remote_[i] = {remote[i].addr, bytes_in(remote[i].count, element), remote[i].key};
  }
  const size_t operand_parts = op == FI_ATOMIC_READ ? 0 : msg.iov_count;
  request_ = {
      .kind = Kind::atomic,
      .completion = {msg.context, flags},
      .address = msg.addr,
      .data = in_bytes(array_of(msg.msg_iov, operand_parts, "msg_iov"), element, operands_.data()),
      .cq_data = flags & FI_REMOTE_CQ_DATA ? msg.data : 0,
      .remote = {remote_.data(), remote.size()},
      .result = in_bytes(array_of<fi_ioc>(fetch.msg_iov, fetch.iov_count, "resultv"), element,
                         results_.data()),
      .compare = in_bytes(array_of(compare.msg_iov, compare.iov_count, "comparev"), element,
                          comparands_.data()),
      .op = static_cast<uint8_t>(op),
      .datatype = static_cast<uint8_t>(datatype)};

  const size_t size = IoList(op == FI_ATOMIC_READ ? request_.result : request_.data).size();
  if ((family != Family::plain && IoList(request_.result).size() != size) ||
      (family == Family::comparing && IoList(request_.compare).size() != size)) {
    fail(FI_EINVAL, "an atomic's operands, comparands and results differ in number");
  }
}

fi_ops_atomic atomic_ops = {
    .size = sizeof(fi_ops_atomic),
    .write = call<plain_buffer>,
    .writev = call<plain_vector>,
    .writemsg = call<plain_message>,
    .inject = call<plain_inject>,
    .readwrite = call<fetch_buffer>,
    .readwritev = call<fetch_vector>,
    .readwritemsg = call<fetch_message>,
    .compwrite = call<compare_buffer>,
    .compwritev = call<compare_vector>,
    .compwritemsg = call<compare_message>,
    .writevalid = call<valid_count<Family::plain>>,
    .readwritevalid = call<valid_count<Family::fetching>>,
    .compwritevalid = call<valid_count<Family::comparing>>,
};

}  // namespace netshm
