// The state of an operation that has started and not ended, on the side of each of its two roles.
#pragma once

#include "core/buffer.hpp"
#include "core/io_list.hpp"
#include "core/list.hpp"
#include "engine/request.hpp"

namespace netshm {

class Channel;
struct Receive;
struct Unexpected;

/// The remote memory that an operation names.
struct RegionList {
  std::span<const fi_rma_iov> all() const { return {ranges.data(), count}; }
  void assign(Bytes raw) {
    count = raw.size() / sizeof(fi_rma_iov);
    copy_bytes(ranges.data(), raw);
  }

  size_t count = 0;
  std::array<fi_rma_iov, limits::kIovecs> ranges;
};

constexpr uint32_t kNotDirect = UINT32_MAX;

/// Bytes to send: one of our requests, or the answer to a peer's read or fetch.
struct Outbound {
  enum class Stage : uint8_t {
    queued,
    writing,           // a frame of it is on its way into the channel
    unreleased,        // waits for the peer's acknowledgement
    awaiting,          // waits for an answer, or to be cleared
    briefly_awaiting,  // waits for the answer that its turn brings
    streaming,         // was cleared, and waits for its turn to send more
    collecting,        // its answer's bytes are arriving
  };

  Hook queue_hook;
  Hook channel_hook;
  Hook region_hook;
  Channel* channel = nullptr;
  Stage stage = Stage::queued;
  uint32_t repeats = 0;  // further brief accesses that it stands for
  bool loose = false;    // takes effect later than its place in the stream
  int error = 0;         // why its source may no longer be read

  Frame frame{};
  Ticket ticket{};
  RegionList regions;
  IoList source;
  IoList result;
  Buffer copy;  // holds the source, if the caller's buffer was ours for the call alone
  CompletionContext ending;

  uint64_t start = 0;  // its first and last frames' places in the stream
  uint64_t end = 0;
  uint32_t direct = kNotDirect;  // the path's name for the exposed source
  uint32_t sink = 0;             // once cleared: the peer's ticket, and how far we are
  size_t streamed = 0;
  size_t cleared = 0;
};

/// Bytes to receive. It lives on until the sender has been answered.
struct Inbound {
  enum class Purpose : uint8_t { nothing, receive, unexpected, write, atomic, result };
  enum class Stage : uint8_t { filling, pulling, owes_clear, cleared, owes_answer };

  Hook queue_hook;  // the channel's while it owes a reply, the path's while it pulls
  Hook channel_hook;
  Hook region_hook;
  Channel* channel = nullptr;
  Purpose purpose = Purpose::nothing;
  Stage stage = Stage::filling;
  int error = 0;

  Frame frame{};
  Ticket ticket{};
  RegionList regions;
  IoList target;  // what lies beyond its end is dropped
  size_t expected = 0;
  size_t received = 0;
  Buffer staging;  // an atomic's operands, or the descriptor of a pull
  uint32_t direct = kNotDirect;

  Receive* receive = nullptr;  // by purpose
  Unexpected* unexpected = nullptr;
  Outbound* outbound = nullptr;  // the request that it answers, or the answer to a fetch
};

}  // namespace netshm
