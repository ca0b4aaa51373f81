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
  static Head parse(const Frame& frame, Bytes head);

 private:
  /// The size of the frame's head. Throws Violation.
  static size_t checked_size(const Frame& frame);
  /// Returns what there is of the head, with as many of the `bytes` as are known to belong to it.
  Bytes gather(Bytes bytes);

  size_t gathered_ = 0;
  Buffer buffer_;  // only while a head is split
  BufferPool& pool_;
};

}  // namespace netshm
