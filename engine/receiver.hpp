#pragma once

#include "core/pool.hpp"
#include "engine/channel.hpp"
#include "ofi/completion_queue.hpp"

namespace netshm {

class Engine;

/// A frame's head, copied out of memory that the peer may still write, and checked.
struct Head {
  Frame frame;
  Ticket ticket;  // its `size` is set for every frame
  Bytes regions;
  Bytes descriptor;
};

/// The receiving half of an engine: it cuts a channel's bytes into frames, and brings each payload
/// to its place, be it carried along, pulled or cleared. What that place is, the Matchmaker decides
/// for messages and the Target for RMA.
///
/// Whatever a frame needs is allocated before anything changes, so a frame for which there is no
/// memory can be offered again.
class Receiver {
 public:
  explicit Receiver(Engine& engine) : engine_(engine) {}

  /// Takes the next bytes of the channel's stream, and returns how many: all, unless memory ran
  /// out. Throws Violation.
  size_t consume(Channel& channel, Bytes bytes);
  /// The end of Channel::pull. If it failed, the bytes are asked for through the channel.
  void pulled(Inbound& sink, bool succeeded);

  /// After this the next open() cannot throw, for a descriptor either.
  void reserve();
  Inbound& open(Channel& channel, const Frame& frame, const Ticket& ticket);
  /// Fills `sink`, which has its target, from the frame at hand.
  void fill(Inbound& sink, const Head& head);
  /// Fills `sink` from an offer.
  void fetch(Inbound& sink, Bytes descriptor);
  /// Acts on a sink that is full or has failed, and has the sender answered.
  void finish(Inbound& sink);
  /// Its target must not be written again.
  void cut(Inbound& sink, int error);
  void drop(Inbound& sink);

  /// Lets go of the application's buffers that serve `purpose`.
  void disown(Inbound::Purpose purpose);
  /// Fails the receives of one listener that are being filled.
  void withdraw(const Listener& listener, const Failure& failure);
  void close(Channel& channel, const Failure& failure);

  Buffer take_staging(size_t size) { return staging_.take(size); }
  size_t pending() const { return sinks_.in_use(); }

 private:
  size_t consume_head(Channel& channel, Bytes bytes);
  size_t consume_payload(Channel& channel, Bytes bytes);
  size_t gather_head(Channel& channel, Bytes bytes);
  size_t dispatch(Channel& channel, const Frame& frame, Bytes bytes);
  size_t dispatch_head(Channel& channel, const Frame& frame, Bytes bytes);
  void on_answer(Channel& channel, const Head& head);
  void on_data(Channel& channel, const Frame& frame);
  void conclude(Inbound& sink, const Failure* failure);

  Engine& engine_;
  BufferPool staging_;
  Buffer spare_descriptor_;
  Pool<Inbound> sinks_;
};

}  // namespace netshm
