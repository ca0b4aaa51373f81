#include "fabtests/support/device_view.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <memory>
#include <tuple>
#include <vector>

namespace fabtest {
namespace {

// The changed copies of one call's arrays and descriptors.
class Views {
 public:
  // The argument `I`. An array's count comes after its descriptors.
  template <size_t I, class Arguments>
  void change(Arguments& arguments) {
    auto& argument = std::get<I>(arguments);
    using Pointee = std::remove_cv_t<std::remove_pointer_t<std::tuple_element_t<I, Arguments>>>;
    if constexpr (std::is_void_v<Pointee>) {
      argument = provider_view(argument);
    } else if constexpr (std::is_same_v<Pointee, iovec> || std::is_same_v<Pointee, fi_ioc>) {
      argument = of(argument, std::get<I + 2>(arguments));
    } else if (argument != nullptr) {
      auto& message = keep(*argument);
      message.msg_iov = of(message.msg_iov, message.iov_count);
      argument = &message;
    }
  }

 private:
  template <class Part>
  Part* of(const Part* parts, size_t count) {
    constexpr size_t kPlausible = 8;
    if (parts == nullptr || count == 0 || count > kPlausible) return const_cast<Part*>(parts);
    auto& copy = keep(std::vector(parts, parts + count));
    for (auto& [start, size] : copy) start = provider_view(start);
    return copy.data();
  }

  template <class T>
  T& keep(T value) {
    const auto kept = std::make_shared<T>(std::move(value));
    kept_.push_back(kept);
    return *kept;
  }

  std::vector<std::shared_ptr<void>> kept_;
};

// `kBuffers` are the places of the buffers among the arguments that follow the endpoint.
template <auto kCall, size_t... kBuffers, class Table>
void wrap(Table& table) {
  [[maybe_unused]] static const auto original = table.*kCall;
  table.*kCall = [](fid_ep* endpoint, auto... given) -> ssize_t {
    std::tuple arguments(given...);
    Views views;
    (views.change<kBuffers>(arguments), ...);
    return std::apply([&](auto... each) { return original(endpoint, each...); }, arguments);
  };
}

template <class Table>
Table wrapped_messages(Table table) {
  wrap<&Table::recv, 0>(table);
  wrap<&Table::recvv, 0>(table);
  wrap<&Table::recvmsg, 0>(table);
  wrap<&Table::send, 0>(table);
  wrap<&Table::sendv, 0>(table);
  wrap<&Table::sendmsg, 0>(table);
  wrap<&Table::inject, 0>(table);
  wrap<&Table::senddata, 0>(table);
  wrap<&Table::injectdata, 0>(table);
  return table;
}

fi_ops_rma wrapped(fi_ops_rma table) {
  wrap<&fi_ops_rma::read, 0>(table);
  wrap<&fi_ops_rma::readv, 0>(table);
  wrap<&fi_ops_rma::readmsg, 0>(table);
  wrap<&fi_ops_rma::write, 0>(table);
  wrap<&fi_ops_rma::writev, 0>(table);
  wrap<&fi_ops_rma::writemsg, 0>(table);
  wrap<&fi_ops_rma::inject, 0>(table);
  wrap<&fi_ops_rma::writedata, 0>(table);
  wrap<&fi_ops_rma::injectdata, 0>(table);
  return table;
}

fi_ops_atomic wrapped(fi_ops_atomic table) {
  wrap<&fi_ops_atomic::write, 0>(table);
  wrap<&fi_ops_atomic::writev, 0>(table);
  wrap<&fi_ops_atomic::writemsg, 0>(table);
  wrap<&fi_ops_atomic::inject, 0>(table);
  wrap<&fi_ops_atomic::readwrite, 0, 3>(table);
  wrap<&fi_ops_atomic::readwritev, 0, 3>(table);
  wrap<&fi_ops_atomic::readwritemsg, 0, 1>(table);
  wrap<&fi_ops_atomic::compwrite, 0, 3, 5>(table);
  wrap<&fi_ops_atomic::compwritev, 0, 3, 6>(table);
  wrap<&fi_ops_atomic::compwritemsg, 0, 1, 4>(table);
  return table;
}

fi_ops_collective wrapped(fi_ops_collective table) {
  wrap<&fi_ops_collective::broadcast, 0>(table);
  wrap<&fi_ops_collective::alltoall, 0, 3>(table);
  wrap<&fi_ops_collective::allreduce, 0, 3>(table);
  wrap<&fi_ops_collective::allgather, 0, 3>(table);
  wrap<&fi_ops_collective::reduce_scatter, 0, 3>(table);
  wrap<&fi_ops_collective::reduce, 0, 3>(table);
  wrap<&fi_ops_collective::scatter, 0, 3>(table);
  wrap<&fi_ops_collective::gather, 0, 3>(table);
  return table;
}

}  // namespace

// All endpoints of a test's process have the same tables.
void use_provider_views(fid_ep& endpoint) {
  if (!target().device_memory) return;
  static fi_ops_tagged tagged = wrapped_messages(*endpoint.tagged);
  static fi_ops_msg msg = wrapped_messages(*endpoint.msg);
  static fi_ops_rma rma = wrapped(*endpoint.rma);
  static fi_ops_atomic atomic = wrapped(*endpoint.atomic);
  endpoint.tagged = &tagged;
  endpoint.msg = &msg;
  endpoint.rma = &rma;
  endpoint.atomic = &atomic;
  if (endpoint.collective == nullptr) return;
  static fi_ops_collective collective = wrapped(*endpoint.collective);
  endpoint.collective = &collective;
}

}  // namespace fabtest
