#pragma once

#include "engine/responder.hpp"
#include "engine/unexpected.hpp"

namespace netshm {

/// The memory that the sessions of one context receive into. Credit bounds it.
struct ReceivePools {
  BufferPool buffers;
  Pool<Inbound> inbounds;
};

/// The receiving half of a session. It brings each payload to its place, be it eager, pulled in a
/// single copy, or sent after a CTS. An Inbound's consumer says what that place is: the Matcher for
/// messages, and the RmaTarget for RMA.
///
/// Whatever a frame needs is allocated before anything changes, so a frame for which there is no
/// memory can be offered again.
class Receiver final : Inbound::Consumer {
 public:
  Receiver(ReceivePools& pools, ProgressHandler& progress, Outstanding& outstanding,
           Responder& owed)
      : responder(owed), pools_(pools), progress_(progress), outstanding_(outstanding) {}

  Peer& peer() const { return outstanding_.peer; }

  /// After this the next open() cannot throw.
  void reserve() { pools_.inbounds.reserve(); }
  Buffer take_buffer(size_t size) { return pools_.buffers.take(size); }
  Inbound& open(const Frame& frame, const RequestHeader& request, Inbound::Consumer* consumer);
  /// Fills `sink`, which has its target, from the frame at hand.
  void fill(Inbound& sink, const Head& head);
  /// Drops the head start of an RTS that has no receive yet.
  void skip(const Head& head);
  /// Fills `sink` from the sender of an RTS.
  void fetch(Inbound& sink, Bytes descriptor);
  /// Tells the consumer and the sender that the sink is full, or has failed.
  void finish(Inbound& sink);

  bool in_payload() const { return payload_left_ > 0; }
  /// Copies the payload of the present frame to its place. Returns how many of the bytes that is.
  size_t take_payload(Bytes bytes);
  /// A path can put the payload there itself: see TransportHost::landing_place and landed.
  MutableBytes landing_place() const;
  void landed(size_t size);
  // These two throw Violation.
  void on_response(const Head& head);
  void on_data(const Frame& frame);
  void on_pulled(Inbound& sink, bool succeeded);

  /// The sink's target must not be written again. If there is a `failure`, its consumer is told.
  /// Returns false, and must be called again, while a local peer is in the middle of writing there.
  bool cut(Inbound& sink, int error, const Failure* failure = nullptr);
  bool has_operations() const { return !inbounds_.empty(); }
  void close(const Failure& failure);

  Responder& responder;
  /// The unexpected messages that depend on this channel.
  List<Unexpected, &Unexpected::session_hook> unexpected;

 private:
  /// For the result of one of our reads or fetches.
  void finished(Inbound& sink, const Failure* failure) override;
  static void tell_consumer(Inbound& sink, const Failure* failure);

  size_t payload_left_ = 0;
  Inbound* filling_ = nullptr;
  ReceivePools& pools_;
  ProgressHandler& progress_;
  Outstanding& outstanding_;
  List<Inbound, &Inbound::session_hook> inbounds_;
  ReceiveStaging staging_;
};

/// An error code from the peer.
inline int remote_error(uint64_t code) {
  return code < 4096 ? static_cast<int>(code) : FI_EREMOTEIO;
}

}  // namespace netshm
