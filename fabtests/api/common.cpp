#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

template <class Function>
ssize_t call_untagged(Function function, fid_ep* ep, const Call& call) {
  const iovec iov{call.bytes.data(), call.bytes.size()};
  const fi_msg message{&iov, nullptr, 1, call.peer, call.context, call.data};
  return FI_RETRY(function(ep, &message, call.flags));
}

template <class Function>
ssize_t call_tagged(Function function, fid_ep* ep, const Call& call) {
  const iovec iov{call.bytes.data(), call.bytes.size()};
  const fi_msg_tagged message{&iov,        nullptr,      1,        call.peer, call.tag,
                              call.ignore, call.context, call.data};
  return FI_RETRY(function(ep, &message, call.flags));
}

template <class Function>
ssize_t call_rma(Function function, fid_ep* ep, const Call& call) {
  const iovec iov{call.bytes.data(), call.bytes.size()};
  const fi_rma_iov remote{call.remote.addr, call.bytes.size(), call.remote.key};
  const fi_msg_rma message{&iov, nullptr, 1, call.peer, &remote, 1, call.context, call.data};
  return FI_RETRY(function(ep, &message, call.flags));
}

}  // namespace

ssize_t send_untagged(fid_ep* ep, const Call& call) { return call_untagged(fi_sendmsg, ep, call); }
ssize_t receive_untagged(fid_ep* ep, const Call& call) {
  return call_untagged(fi_recvmsg, ep, call);
}
ssize_t send_tagged(fid_ep* ep, const Call& call) { return call_tagged(fi_tsendmsg, ep, call); }
ssize_t receive_tagged(fid_ep* ep, const Call& call) { return call_tagged(fi_trecvmsg, ep, call); }
ssize_t write_remote(fid_ep* ep, const Call& call) { return call_rma(fi_writemsg, ep, call); }
ssize_t read_remote(fid_ep* ep, const Call& call) { return call_rma(fi_readmsg, ep, call); }

ssize_t add_remote(fid_ep* ep, const Call& call) {
  const fi_ioc operands{call.bytes.data(), call.bytes.size() / sizeof(uint64_t)};
  const fi_rma_ioc remote{call.remote.addr, operands.count, call.remote.key};
  const fi_msg_atomic message{&operands, nullptr,   1,      call.peer,    &remote,
                              1,         FI_UINT64, FI_SUM, call.context, call.data};
  return FI_RETRY(fi_atomicmsg(ep, &message, call.flags));
}

uint64_t fetch_add(Endpoint& endpoint, fi_addr_t peer, Remote remote, uint64_t amount) {
  uint64_t before = 0;
  FI_POST(fi_fetch_atomic(endpoint, &amount, 1, nullptr, &before, nullptr, peer, remote.addr,
                          remote.key, FI_UINT64, FI_SUM, &before));
  endpoint.cq.wait(&before);
  return before;
}

std::vector<iovec> pieces_of(std::span<uint8_t> bytes, size_t count) {
  std::vector<iovec> pieces;
  for (size_t i = 1; i < count; ++i) {
    const size_t size = count == 4 && i == 2 ? 0 : bytes.size() / (i + 2);
    pieces.push_back({bytes.data(), size});
    bytes = bytes.subspan(size);
  }
  pieces.push_back({bytes.data(), bytes.size()});
  return pieces;
}

void await_unexpected(Endpoint& endpoint, uint64_t tag) {
  wait_until("an unexpected message", [&] {
    fi_context2 context;
    FI_CHECK(receive_tagged(endpoint,
                            {.tag = tag, .context = &context, .flags = FI_PEEK | FI_COMPLETION}));
    return endpoint.cq.outcome(&context).err == 0;
  });
}

Config with_remote_rank(const Rank& rank, int remote, Config config) {
  if (target().composite() && rank.id() == remote) config.shared_memory = false;
  return config;
}

void stage(Node& node, Arrival arrival, const Bytes& message, const std::function<void()>& post) {
  if (!node.first() && arrival == Arrival::kExpected) post();
  node.rank.barrier();
  if (node.first()) {
    node.post_send(node.other, message);
  } else if (arrival == Arrival::kUnexpected) {
    await_unexpected(node, 0);
    post();
  }
}

}  // namespace fabtest
