// The frames that two engines exchange over a channel, on either path. docs/protocol.md specifies
// them.
//
//   Frame | Ticket, if kTicketed | fi_rma_iov * regions | descriptor | payload
//
// A short access to one range has a brief form, which fits one cache line with a small payload. It
// takes effect where it stands in the stream and is answered in order, so it needs no ticket, and
// one answer can settle many.
#pragma once

#include <bit>

#include "core/abi.hpp"
#include "core/buffer.hpp"
#include "core/limits.hpp"

namespace netshm {

static_assert(std::endian::native == std::endian::little, "the formats are little-endian");

/// Of the frames, the datagrams and the shared-memory layout together.
constexpr uint8_t kProtocolVersion = 2;

enum class Kind : uint8_t {
  // Requests, which cost credit and keep their order. Each of the first three matches apart.
  message,
  tagged,
  collective,
  write,
  read,
  atomic,
  // Replies.
  answer,  // `tag` names the ticket that is now settled, `data` is 0 or an error
  clear,   // send the first `data` bytes of the offer `tag` to this frame's ticket
  data,    // more bytes for the ticket `tag`, or the error `data`
  credit,  // `tag` more bytes of credit; `data` is 1 while only headers may travel
};

constexpr size_t kMatchKinds = 3;
constexpr bool is_matched(Kind kind) { return kind <= Kind::collective; }
constexpr bool is_request(Kind kind) { return kind <= Kind::atomic; }

struct Frame {
  static constexpr uint8_t kCqData = 1;    // `data` is remote CQ data
  static constexpr uint8_t kTicketed = 2;  // the sender waits for an answer
  static constexpr uint8_t kOffer = 4;     // the payload stays behind until it is fetched
  static constexpr uint8_t kBrief = 8;  // a BriefAccess; or an answer to the oldest `tag` of them

  Kind kind;
  uint8_t flags;
  uint8_t regions;
  uint8_t descriptor;  // bytes that tell the path how to fetch an offer in a single copy
  uint32_t length;     // of the payload in this frame
  uint64_t tag;
  uint64_t data;

  /// The fields before `tag` as one word, which the fast paths keep in a register.
  static constexpr uint64_t opening(Kind kind, uint8_t flags, size_t length) {
    return static_cast<uint64_t>(kind) | uint64_t{flags} << 8 | uint64_t{length} << 32;
  }
};

/// Takes the place of a Frame. A write's or an atomic's payload follows.
struct BriefAccess {
  static constexpr uint8_t kFetches = 16;  // the answer carries bytes

  Kind kind;
  uint8_t flags;
  uint16_t detail;  // a read's size; an atomic's operation, and above that its datatype
  uint32_t length;
  uint64_t key;
  uint64_t address;

  size_t size() const { return kind == Kind::read ? detail : length; }
  size_t fetched_size() const { return flags & kFetches ? size() : 0; }
};
static_assert(sizeof(BriefAccess) == sizeof(Frame));

/// Of the memory that a brief access names.
constexpr size_t kLongestBrief = 4 * kKiB;

struct Ticket {
  uint32_t id;
  uint8_t op;  // these three for atomics
  uint8_t datatype;
  uint16_t fetches;
  uint64_t size;  // of the whole message, or of the memory at the target
};

constexpr size_t kLongestDescriptor = 96;
constexpr size_t kLongestHead =
    sizeof(Frame) + sizeof(Ticket) + limits::kIovecs * sizeof(fi_rma_iov) + kLongestDescriptor;
constexpr size_t kLongestPayload = 256 * kKiB;
/// A payload this short is part of its header as far as limits go.
constexpr size_t kTinyPayload = 64;

constexpr size_t head_size(const Frame& frame) {
  return sizeof(Frame) + (frame.flags & Frame::kTicketed ? sizeof(Ticket) : 0) +
         frame.regions * sizeof(fi_rma_iov) + frame.descriptor;
}

/// What each side of a new channel may spend, and a request's cost for making the other hold
/// `size`.
constexpr int64_t kInitialCredit = 64 * kKiB;
constexpr int64_t credit_cost(size_t size) {
  return 256 + (size > kTinyPayload ? static_cast<int64_t>(BufferPool::footprint(size)) : 0);
}

constexpr int64_t credit_cost(const Frame& frame, const Ticket& ticket) {
  if (frame.flags & Frame::kBrief) return credit_cost(ticket.fetches ? ticket.size : 0);
  if (frame.kind == Kind::atomic) return credit_cost(ticket.size);
  return credit_cost(is_matched(frame.kind) ? frame.length : 0);
}

}  // namespace netshm
