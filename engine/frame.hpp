// The frames that two contexts exchange over a channel, on any path. docs/internals/protocol.md
// specifies them.
//
//   Frame | RequestHeader, if kHasId | fi_rma_iov * regions | descriptor | payload
//
// A short access to one range has an inline form, which fits one cache line with a small payload.
// It takes effect where it stands in the stream, and its response comes in order. So it needs no
// request id, and one response can complete many.
#pragma once

#include <bit>

#include "core/base/abi.hpp"
#include "core/base/buffer.hpp"
#include "core/tables/atomics.hpp"
#include "peer_api/single_copy.hpp"

namespace netshm {

static_assert(std::endian::native == std::endian::little, "the formats are little-endian");

enum class Kind : uint8_t {
  // Requests, which cost credit and keep their order. Each of the first three matches apart.
  message,
  tagged,
  collective,
  write,
  read,
  atomic,
  // The rest.
  response,  // to the request id `tag`; `data` is 0 or an error
  cts,       // clear to send the RTS `tag` from the request's `size` to `data`, to its id
  data,      // bytes for the id `tag`, at the offset `data`
  credit,    // grants the Credit in `tag`; `data` is the window of eager bytes
  refund,    // returns the Credit in `tag`
  cancel,  // withdraws the message of the Kind `data` with the request id `tag`, if it is unmatched
};

constexpr size_t kMatchKinds = 3;
constexpr bool is_matched(Kind kind) { return kind <= Kind::collective; }
constexpr bool is_request(Kind kind) { return kind <= Kind::atomic; }

struct Frame {
  static constexpr uint8_t kCqData = 1;  // `data` is remote CQ data
  static constexpr uint8_t kHasId = 2;  // a RequestHeader follows, and the sender awaits a response
  static constexpr uint8_t kRts = 4;    // request to send: any payload is only a head start
  /// An InlineRma; or a response to the oldest `tag` of the requests that have theirs in order.
  static constexpr uint8_t kInline = 8;
  static constexpr uint8_t kFetches = 16;  // an InlineRma whose response carries bytes
  static constexpr uint8_t kConfirm = 32;  // a message that wants a response, in order, on arrival
  static constexpr uint8_t kMayBuffer = 64;  // an RTS that need not wait for its match
  static constexpr uint8_t kFailed = 128;    // a data frame whose `data` is an error
  static constexpr uint8_t kRecall = 128;    // a credit frame that asks for a refund

  Kind kind;
  uint8_t flags;
  uint8_t regions;
  uint8_t descriptor;  // bytes that tell the path how to fetch an RTS's payload in a single copy
  uint32_t length;     // of the payload in this frame
  uint64_t tag;
  uint64_t data;

  /// The fields before `tag` as one word, which the fast paths keep in a register.
  static constexpr uint64_t first_word(Kind kind, uint8_t flags, size_t length) {
    return static_cast<uint64_t>(kind) | uint64_t{flags} << 8 | uint64_t{length} << 32;
  }
};
static_assert(sizeof(Frame) == kShortHead);

/// Takes the place of a Frame. A write's payload follows, or an atomic's operands and comparands.
struct InlineRma {
  Kind kind;
  uint8_t flags;
  uint16_t detail;  // a read's size; an atomic's operation, and above that its datatype
  uint32_t length;
  uint64_t key;
  uint64_t address;

  unsigned op() const { return detail & 0xff; }
  unsigned datatype() const { return detail >> 8; }
  bool compares() const { return kind == Kind::atomic && atomics::compares(op()); }
  size_t size() const { return kind == Kind::read ? detail : compares() ? length / 2 : length; }
  size_t fetched_size() const { return flags & Frame::kFetches ? size() : 0; }
};
static_assert(sizeof(InlineRma) == sizeof(Frame));

/// Of the memory that an InlineRma names.
constexpr size_t kLongestInlineRma = 4 * kKiB;

struct RequestHeader {
  uint32_t id;
  uint8_t op;  // these three for atomics
  uint8_t datatype;
  uint16_t fetches;
  uint64_t size;  // of the whole message, or of the memory at the target
};
static_assert(kLongestHead == sizeof(Frame) + sizeof(RequestHeader) +
                                  limits::kIovecs * sizeof(fi_rma_iov) + kLongestDescriptor);

constexpr size_t head_size(const Frame& frame) {
  return sizeof(Frame) + (frame.flags & Frame::kHasId ? sizeof(RequestHeader) : 0) +
         frame.regions * sizeof(fi_rma_iov) + frame.descriptor;
}

/// A frame's head, checked. The first two are copied out of memory that the peer may still write.
struct Head {
  Frame frame;
  RequestHeader request;  // its `size` is set for every frame
  Bytes regions;
  Bytes descriptor;
};

}  // namespace netshm
