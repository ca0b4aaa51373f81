#pragma once

#include "engine/frame.hpp"

namespace netshm {

/// Finds the heads of frames in a stream that comes in pieces of any size, and checks them. The
/// payload of an inline frame counts as part of its head.
class FrameParser {
 public:
  explicit FrameParser(BufferPool& pool) : pool_(pool) {}

  bool idle() const { return gathered_ == 0; }

  /// Takes bytes up to the end of the next head, and returns how many. With the last of them it
  /// calls `dispatch(frame, head)`. If anything throws, it has taken none.
  template <class Dispatch>
  [[gnu::always_inline]] size_t take(Bytes bytes, Dispatch&& dispatch) {
    if (idle() && bytes.size() >= sizeof(Frame)) [[likely]] {
      const auto frame = load<Frame>(bytes.data());
      if (const size_t size = checked_size(frame); bytes.size() >= size) {
        dispatch(frame, bytes.first(size));
        return size;
      }
    }
    const Bytes head = gather(bytes);
    const size_t taken = head.size() - gathered_;
    if (head.size() < sizeof(Frame) || head.size() < checked_size(load<Frame>(head.data()))) {
      gathered_ = head.size();
      return taken;
    }
    dispatch(load<Frame>(head.data()), head);
    gathered_ = 0;
    buffer_ = {};
    return taken;
  }

  /// For a frame that is not inline. Throws Violation.
  static Head parse(const Frame& frame, Bytes bytes) {
    Head head{frame, {.size = frame.length}};
    bytes = bytes.subspan(sizeof frame);
    if (frame.flags & Frame::kHasId) {
      head.request = load<RequestHeader>(bytes.data());
      bytes = bytes.subspan(sizeof(RequestHeader));
      const bool carried = !(frame.flags & Frame::kRts) && frame.kind != Kind::read &&
                           frame.kind != Kind::atomic && frame.kind != Kind::cts;
      const size_t longest = !(frame.flags & Frame::kMayBuffer) ? limits::kMessageSize
                             : frame.length > 0                 ? frame.length
                                                                : kLongestPayload;
      if (head.request.size > longest || (carried && head.request.size != frame.length) ||
          (frame.flags & Frame::kRts && frame.length > head.request.size)) {
        throw Violation("a frame that disagrees with its request header");
      }
    }
    head.regions = bytes.first(frame.regions * sizeof(fi_rma_iov));
    head.descriptor = bytes.subspan(head.regions.size(), frame.descriptor);
    return head;
  }

 private:
  /// The size of the frame's head. Throws Violation.
  static size_t checked_size(const Frame& frame) {
    if (frame.flags & Frame::kInline) {
      const bool known = frame.kind >= Kind::write && frame.kind <= Kind::response;
      if (!known || frame.length > kLongestInlineRma) throw Violation("a malformed inline frame");
      return sizeof frame + frame.length;
    }
    const bool has_id = frame.flags & Frame::kHasId;
    const bool rts = frame.flags & Frame::kRts;
    const bool one_sided = is_request(frame.kind) && !is_matched(frame.kind);
    const bool may_be_rts = frame.kind <= Kind::write || frame.kind == Kind::response;
    size_t longest = frame.kind == Kind::atomic || frame.kind == Kind::data ? kLongestPayload : 0;
    if (may_be_rts && frame.descriptor == 0) longest = kLongestFrame;
    if (frame.kind > Kind::cancel || frame.regions > (one_sided ? limits::kIovecs : 0) ||
        frame.descriptor > (rts ? kLongestDescriptor : 0) || (rts && !may_be_rts) ||
        frame.length > longest || (!has_id && (rts || one_sided || frame.kind == Kind::cts)) ||
        (frame.flags & Frame::kConfirm && (has_id || !is_matched(frame.kind))) ||
        (frame.flags & Frame::kMayBuffer && (!rts || !is_matched(frame.kind)))) {
      throw Violation("a malformed frame");
    }
    return head_size(frame);
  }
  /// Returns what there is of the head, with as many of the `bytes` as are known to belong to it.
  Bytes gather(Bytes bytes) {
    if (idle()) buffer_ = pool_.take(sizeof(Frame) + kLongestInlineRma);
    const size_t wanted =
        gathered_ < sizeof(Frame) ? sizeof(Frame) : checked_size(load<Frame>(buffer_.data()));
    const Bytes more = bytes.first(std::min(bytes.size(), wanted - gathered_));
    copy_bytes(buffer_.data() + gathered_, more);
    return {buffer_.data(), gathered_ + more.size()};
  }

  size_t gathered_ = 0;
  Buffer buffer_;  // only while a head is split
  BufferPool& pool_;
};

}  // namespace netshm
