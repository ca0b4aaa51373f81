#pragma once

#include "core/base/assert.hpp"
#include "engine/transfer.hpp"

namespace netshm {

/// Puts one frame at a time into a channel, in as many pieces as its room demands.
class FrameWriter {
 public:
  /// Where a frame's regions and descriptor go, before begin().
  MutableBytes after_request_header() {
    return MutableBytes(head_).subspan(sizeof(Frame) + sizeof(RequestHeader));
  }

  /// `op` owns the `body`, and may be null.
  void begin(const Frame& frame, const RequestHeader& request = {}, Outbound* op = nullptr,
             const IoList& body = {}, WriteOptions options = {}) {
    NETSHM_ASSERT(!busy() && body.size() == frame.length);
    store(head_.data(), frame);
    if (frame.flags & Frame::kHasId) store(head_.data() + sizeof frame, request);
    head_size_ = head_size(frame);
    size_ = head_size_ + frame.length;
    sent_ = 0;
    op_ = op;
    body_ = body;
    options_ = options;
  }

  /// Returns whether the rest of the frame went in.
  bool write(Channel& channel) {
    while (busy()) {
      const size_t of_head = std::min(sent_, head_size_);
      const Bytes head(head_.data() + of_head, head_size_ - of_head);
      const Bytes body = body_.run_at(sent_ - of_head);
      const size_t taken = channel.write(head, body, options_);
      sent_ += taken;
      position_ += taken;
      if (taken < head.size() + body.size()) return false;
    }
    if (copy_.size() > 0) copy_ = {};
    return true;
  }
  /// A whole frame has gone in by Channel::write_short.
  void count(size_t size) { position_ += size; }

  /// The body's memory must not be read again, but the header has promised its bytes.
  void copy_body(BufferPool& pool) {
    Buffer copy = pool.take(body_.size());
    body_.gather(copy.data());
    body_ = IoList(copy.bytes());
    copy_ = std::move(copy);
    options_.zero_copy = false;
  }
  /// Gives the frame up, because the channel is.
  void abandon() {
    sent_ = size_;
    op_ = nullptr;
  }

  bool busy() const { return sent_ < size_; }
  Outbound* op() const { return op_; }
  Outbound* take_op() { return std::exchange(op_, nullptr); }
  /// Bytes written so far. On a local path, this leaves out messages that complete at once.
  uint64_t position() const { return position_; }
  /// Where the present frame ends.
  uint64_t end() const { return position_ + size_ - sent_; }

 private:
  size_t sent_ = 0;
  size_t size_ = 0;
  size_t head_size_ = 0;
  uint64_t position_ = 0;
  Outbound* op_ = nullptr;
  WriteOptions options_;
  IoList body_;
  Buffer copy_;
  std::array<std::byte, kLongestHead> head_;
};

/// Shares a channel among classes of frames by their bytes, so that none starves another.
template <size_t kLanes>
class FairQueue {
 public:
  /// The lane to serve next, of those that are `ready`; kLanes if none is.
  size_t choose(const std::array<bool, kLanes>& ready) {
    size_t best = kLanes;
    for (size_t lane = 0; lane < kLanes; ++lane) {
      served_[lane] = std::max(served_[lane], floor_);  // an idle lane saves nothing up
      if (ready[lane] && (best == kLanes || served_[lane] < served_[best])) best = lane;
    }
    if (best < kLanes) floor_ = served_[best];
    return best;
  }
  void served(size_t lane, size_t bytes) { served_[lane] += bytes; }

 private:
  std::array<uint64_t, kLanes> served_{};
  uint64_t floor_ = 0;
};

}  // namespace netshm
