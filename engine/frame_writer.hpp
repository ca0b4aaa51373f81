#pragma once

#include "engine/progress_handler.hpp"
#include "engine/staging.hpp"

namespace netshm {

/// Puts a session's frames into its channel: one at a time, in as many pieces as the room demands.
class FrameWriter {
 public:
  /// The session, whose Sender chooses the frames.
  class Source {
   public:
    /// Writes all that it can. Returns whether that was anything.
    virtual bool pump() = 0;
    /// The channel takes no more frames, not even by a fast path that goes around this writer.
    virtual void on_closed() = 0;

   protected:
    ~Source() = default;
  };
  struct Queue;

  FrameWriter(Channel& to, Queue& queue, Source& from)
      : channel(to), path(to.transport.traits), source(from), queue_(queue) {}

  /// Has the source pumped at the end of the present or next poll.
  void schedule();
  void unschedule() { hook_.unlink(); }

  void open() { open_ = true; }
  bool is_open() const { return open_; }
  /// Gives up the present frame, as the channel has ended.
  void close();

  /// Where a frame's regions and descriptor go, before begin().
  MutableBytes after_request_header() {
    return MutableBytes(head_).subspan(sizeof(Frame) + sizeof(RequestHeader));
  }
  /// `op`, if there is one, owns the `body`. It leaves its queue, and is in Stage::writing.
  void begin(const Frame& frame, const RequestHeader& request = {}, Outbound* op = nullptr,
             const IoList& body = {}, WriteOptions options = {});
  /// Returns whether the rest of the frame went in.
  bool write();
  bool busy() const { return sent_ < size_; }
  /// The present frame's body is now at this place.
  void move_body(const IoList& body) { body_ = body; }
  /// The operation of the frame that has just gone in, or null.
  Outbound* take_op();

  /// Writes a control frame at once, or returns false. On a path that needs a flush it always
  /// returns false, so that the replies to one datagram leave together from the next pump.
  bool write_now(uint64_t first, uint64_t tag, uint64_t data, const void* payload = nullptr) {
    return path.completes_on_write && open_ && !busy() &&
           channel.write_short(first, tag, data, payload, false);
  }
  /// A frame of this size has gone in by Channel::write_short.
  void count(size_t size) { position_ += size; }

  /// The operation's source must not be read again. The peer expects the payloads whose heads it
  /// has, so these are copied. If there is no memory for that, the channel is aborted.
  void stop_reading(const Outbound& op, BufferPool& copies) noexcept;

  /// Bytes written so far. On a path that completes on write, this leaves out the short frames that
  /// nothing waits for.
  uint64_t position() const { return position_; }
  /// Where the present frame ends.
  uint64_t end() const { return position_ + size_ - sent_; }

  Channel& channel;
  const PathTraits path;
  Source& source;
  SendStaging staging;

 private:
  bool open_ = false;
  size_t sent_ = 0;
  size_t size_ = 0;
  size_t head_size_ = 0;
  uint64_t position_ = 0;
  Outbound* op_ = nullptr;
  WriteOptions options_;
  Queue& queue_;
  Hook hook_;
  IoList body_;
  Buffer copy_;
  std::array<std::byte, kLongestHead> head_;
};

/// The sessions of one context that have frames to write.
struct FrameWriter::Queue {
  /// Pumps each once. Returns whether anything was written.
  bool pump();

  ProgressHandler& progress;
  List<FrameWriter, &FrameWriter::hook_> due;
};

}  // namespace netshm
