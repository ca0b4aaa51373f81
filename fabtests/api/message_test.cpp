// Every send and receive call, at every size, and what their completions say.
#include <netinet/in.h>
#include <sys/mman.h>
#include <unistd.h>

#include <set>

#include "fabtests/api/common.hpp"

namespace fabtest {
namespace {

constexpr uint64_t kTag = 0xfedc'ba98'7654'3210;
constexpr uint64_t kData = 0x0123'4567'89ab'cdef;

// The context of each call is &bytes.
struct Way {
  const char* name;
  uint64_t flags;  // of the receiver's completion; with FI_INJECT if the size is limited
  ssize_t (*call)(fid_ep* ep, Bytes& bytes, fi_addr_t to);
  bool completes = true;
};

// clang-format off
const Way kSendCalls[] = {
    {"fi_send", FI_MSG, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return fi_send(ep, b.data(), b.size(), nullptr, to, &b); }},
    {"fi_sendv", FI_MSG, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return fi_sendv(ep, pieces_of(b, 4).data(), nullptr, 4, to, &b); }},
    {"fi_senddata", FI_MSG | FI_REMOTE_CQ_DATA, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return fi_senddata(ep, b.data(), b.size(), nullptr, kData, to, &b); }},
    {"fi_sendmsg", FI_MSG | FI_REMOTE_CQ_DATA, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return send_untagged(ep, {.bytes = b, .peer = to, .data = kData, .context = &b, .flags = FI_REMOTE_CQ_DATA}); }},
    {"fi_sendmsg, inject", FI_MSG | FI_INJECT, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return send_untagged(ep, {.bytes = b, .peer = to, .data = kData, .context = &b, .flags = FI_INJECT}); }},
    {"fi_inject", FI_MSG | FI_INJECT, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return fi_inject(ep, b.data(), b.size(), to); }, false},
    {"fi_injectdata", FI_MSG | FI_INJECT | FI_REMOTE_CQ_DATA, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return fi_injectdata(ep, b.data(), b.size(), kData, to); }, false},
    {"fi_tsend", FI_TAGGED, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return fi_tsend(ep, b.data(), b.size(), nullptr, to, kTag, &b); }},
    {"fi_tsendv", FI_TAGGED, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return fi_tsendv(ep, pieces_of(b, 3).data(), nullptr, 3, to, kTag, &b); }},
    {"fi_tsenddata", FI_TAGGED | FI_REMOTE_CQ_DATA, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return fi_tsenddata(ep, b.data(), b.size(), nullptr, kData, to, kTag, &b); }},
    {"fi_tsendmsg", FI_TAGGED | FI_REMOTE_CQ_DATA, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return send_tagged(ep, {.bytes = b, .peer = to, .tag = kTag, .data = kData, .context = &b, .flags = FI_REMOTE_CQ_DATA}); }},
    {"fi_tsendmsg, inject", FI_TAGGED | FI_INJECT, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return send_tagged(ep, {.bytes = b, .peer = to, .tag = kTag, .context = &b, .flags = FI_INJECT}); }},
    {"fi_tinject", FI_TAGGED | FI_INJECT, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return fi_tinject(ep, b.data(), b.size(), to, kTag); }, false},
    {"fi_tinjectdata", FI_TAGGED | FI_INJECT | FI_REMOTE_CQ_DATA, [](fid_ep* ep, Bytes& b, fi_addr_t to) {
       return fi_tinjectdata(ep, b.data(), b.size(), kData, to, kTag); }, false},
};

const Way kReceiveCalls[] = {
    {"fi_recv", FI_MSG, [](fid_ep* ep, Bytes& b, fi_addr_t from) {
       return fi_recv(ep, b.data(), b.size(), nullptr, from, &b); }},
    {"fi_recvv", FI_MSG, [](fid_ep* ep, Bytes& b, fi_addr_t from) {
       return fi_recvv(ep, pieces_of(b, 3).data(), nullptr, 3, from, &b); }},
    {"fi_recvmsg", FI_MSG, [](fid_ep* ep, Bytes& b, fi_addr_t from) {
       return receive_untagged(ep, {.bytes = b, .peer = from, .context = &b}); }},
    {"fi_trecv", FI_TAGGED, [](fid_ep* ep, Bytes& b, fi_addr_t from) {
       return fi_trecv(ep, b.data(), b.size(), nullptr, from, kTag, 0, &b); }},
    {"fi_trecvv", FI_TAGGED, [](fid_ep* ep, Bytes& b, fi_addr_t from) {
       return fi_trecvv(ep, pieces_of(b, 4).data(), nullptr, 4, from, kTag, 0, &b); }},
    {"fi_trecvmsg", FI_TAGGED, [](fid_ep* ep, Bytes& b, fi_addr_t from) {
       return receive_tagged(ep, {.bytes = b, .peer = from, .tag = kTag, .context = &b}); }},
};
// clang-format on

void send_by(Node& node, const Way& way, size_t size) {
  Bytes bytes = pattern(size, size);
  FI_POST(way.call(node, bytes, node.other));
  if ((way.flags & FI_INJECT) != 0) std::ranges::fill(bytes, 0);
  if (way.completes) {
    EXPECT_EQ(node.cq.wait(&bytes).flags, FI_SEND | (way.flags & (FI_MSG | FI_TAGGED)));
  }
}

void receive_by(Node& node, const Way& way, uint64_t flags, size_t size) {
  Bytes bytes(size + 9, kUntouched);
  FI_POST(way.call(node, bytes, FI_ADDR_UNSPEC));
  const Completion done = node.cq.wait(&bytes);
  EXPECT_EQ(done.flags, FI_RECV | (flags & ~FI_INJECT));
  EXPECT_EQ(done.len, size);
  EXPECT_EQ(done.source, node.other);
  EXPECT_TRUE((flags & FI_TAGGED) == 0 || done.tag == kTag);
  EXPECT_TRUE((flags & FI_REMOTE_CQ_DATA) == 0 || done.data == kData);
  EXPECT_TRUE(holds_pattern(std::span(bytes).first(size), size));
  EXPECT_TRUE(holds_only(std::span(bytes).subspan(size), kUntouched));
}

TEST(Message, EverySendCallMeetsEveryReceiveCall) {
  run_pair({}, [](Node& node) {
    for (const Way& send : kSendCalls) {
      for (const Way& receive : kReceiveCalls) {
        if ((send.flags & receive.flags) == 0) continue;
        for (const size_t size : {0UL, 13UL, node.inject_size(), 30'000UL, 300'000UL}) {
          if ((send.flags & FI_INJECT) != 0 && size > node.inject_size()) continue;
          SCOPED_TRACE(testing::Message() << send.name << ", " << receive.name << ", " << size);
          node.first() ? send_by(node, send, size) : receive_by(node, receive, send.flags, size);
        }
      }
    }
    EXPECT_TRUE(node.cq.stays_empty());
  });
}

// Protocols change at powers of two, less a header or not, and at multiples of a datagram.
std::set<size_t> telling_sizes() {
  std::set<size_t> sizes;
  for (size_t size = 0; size < 140; ++size) sizes.insert(size);
  for (size_t size = 1340; size < 1480; size += 3) sizes.insert(size);
  for (size_t power = 256; power <= 4 * kMiB; power *= 2) {
    sizes.insert({power - 1, power, power + 1});
    for (size_t less = 8; less < 128 && power <= 65536; less += 8) sizes.insert(power - less);
  }
  return sizes;
}

TEST(Message, EverySizeArrivesExpectedOrNot) {
  run_pair({}, [](Node& node) {
    for (const size_t size : telling_sizes()) {
      const Bytes message = pattern(size, size);
      for (const Arrival arrival : kArrivals) {
        Bytes bytes(size);
        stage(node, arrival, message, [&] { node.post_receive(bytes); });
        const Completion done = node.cq.wait(node.first() ? &message : &bytes);
        ASSERT_TRUE(node.first() || (done.len == size && same_bytes(bytes, message))) << size;
      }
    }
  });
}

TEST(Message, NeedsNeitherBufferNorContext) {
  run_pair({}, [](Node& node) {
    const fi_msg_tagged nothing{.addr = node.other};
    FI_POST(fi_trecvmsg(node, &nothing, 0));
    FI_POST(fi_tsendmsg(node, &nothing, 0));
    FI_POST(fi_recv(node, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    FI_POST(fi_send(node, nullptr, 0, nullptr, node.other, nullptr));
    for (int i = 0; i < 4; ++i) EXPECT_EQ(node.cq.wait(nullptr).op_context, nullptr);
  });
}

TEST(Message, ReachesItsOwnSender) {
  run_nodes(1, {}, [](Node& node) {
    for (const size_t size : kProtocolSizes) {
      const Bytes message = pattern(size, size);
      node.post_send(node.self, message);
      EXPECT_TRUE(same_bytes(node.receive(size, 0, node.self), message));
      node.cq.wait(&message);
    }
  });
}

TEST(Message, OrderHoldsAcrossProtocolsFromFirstContact) {
  run_pair({}, [](Node& node) {
    const std::array<size_t, 3> sizes = {8, node.inject_size() + 1, 4 * kMiB};
    std::vector<Bytes> messages(18);
    for (size_t n = 0; n < messages.size(); ++n) messages[n] = pattern(n, sizes[n % sizes.size()]);
    for (const Bytes& message : messages) node.post_send(node.other, message);
    for (const Bytes& message : messages) EXPECT_TRUE(same_bytes(node.receive(4 * kMiB), message));
    node.cq.drain(messages.size());
  });
}

TEST(Message, ABurstWithMoreToComeArrivesInOrder) {
  run_pair({}, [](Node& node) {
    constexpr uint64_t kCount = 5000;
    for (uint64_t n = 0; n < kCount; ++n) {
      if (node.first()) {
        const uint64_t flags = FI_INJECT | (n + 1 < kCount ? FI_MORE : 0);
        FI_CHECK(send_tagged(node, {.bytes = bytes_of(n), .peer = node.other, .flags = flags}));
      } else {
        ASSERT_TRUE(same_bytes(node.receive(sizeof n), bytes_of(n)));
      }
    }
    if (node.first()) node.cq.drain(kCount);
  });
}

TEST(Message, LeavesWhileItsSenderIsAway) {
  run_pair({}, [](Node& node) {
    for (uint64_t n = 0; n < 20; ++n) {
      if (node.first()) {
        FI_POST(fi_tinject(node, &n, sizeof n, node.other, 0));
      } else {
        EXPECT_TRUE(same_bytes(node.receive(sizeof n), bytes_of(n)));
      }
    }
    node.rank.barrier(Meanwhile::kIdle);
  });
}

TEST(Message, CrossesIpv6) {
  SKIP_UNLESS(target().has_net() && target().on_loopback());
  const Config config{.hints = [](fi_info& hints) { hints.addr_format = FI_SOCKADDR_IN6; }};
  run_pair(config, [](Node& node) {
    EXPECT_EQ(node.name().size(), sizeof(sockaddr_in6));
    for (const size_t size : kProtocolSizes) {
      const Bytes message = pattern(size, size);
      node.post_send(node.other, message);
      EXPECT_TRUE(same_bytes(node.receive(size, 0, node.other), message));
      node.cq.wait(&message);
    }
  });
}

// More than 4 GiB of addresses on a few MiB of memory. The head and the tail are pages of their
// own, so that an offset cut to 32 bits shows; all that lies between is one window, repeated.
class HugeBuffer {
 public:
  static constexpr size_t kWindow = 4 * kMiB;
  static constexpr size_t kTail = 12'345;
  static constexpr size_t kSize = (size_t{1} << 32) + kTail;

  HugeBuffer() {
    const int window = memfd_create("window", 0);
    if (bytes_ == MAP_FAILED || ftruncate(window, kWindow) != 0) throw Failure("no huge buffer");
    for (size_t at = kWindow; at < kSize - kTail; at += kWindow) {
      const int flags = MAP_SHARED | MAP_FIXED | MAP_POPULATE;
      if (mmap(bytes_ + at, kWindow, kAccess, flags, window, 0) == MAP_FAILED)
        throw Failure("mmap");
    }
    close(window);
  }
  ~HugeBuffer() { munmap(bytes_, kSize); }

  std::span<uint8_t> all() const { return {bytes_, kSize}; }
  std::array<std::span<uint8_t>, 3> parts() const {
    return {all().first(kWindow), all().subspan(kWindow, kWindow), all().last(kTail)};
  }

 private:
  static constexpr int kAccess = PROT_READ | PROT_WRITE;
  uint8_t* bytes_ = static_cast<uint8_t*>(
      mmap(nullptr, kSize, kAccess, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
};

TEST(Huge, AMessagePassesFourGiB) {
  run_pair({}, [](Node& node) {
    const HugeBuffer buffer;
    uint64_t seed = 0;
    if (node.first()) {
      for (const auto part : buffer.parts()) fill_pattern(part, ++seed);
      FI_CHECK(send_tagged(node, {buffer.all(), node.other}));
      EXPECT_EQ(node.cq.next(50s).err, 0);
    } else {
      FI_CHECK(receive_tagged(node, {buffer.all()}));
      EXPECT_EQ(node.cq.next(50s).len, HugeBuffer::kSize);
      for (const auto part : buffer.parts()) EXPECT_TRUE(holds_pattern(part, ++seed));
    }
  });
}

}  // namespace
}  // namespace fabtest
