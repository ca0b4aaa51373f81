#pragma once

#include <optional>

#include "engine/outstanding.hpp"

namespace netshm {

/// What a session owes its peer: credit, CTS frames and responses. It keeps them, in the order that
/// the protocol demands, until the Sender has room for them.
///
/// A response names its request by id, or else comes *in order*: inline accesses, and messages with
/// Frame::kConfirm, are answered in the order of their arrival.
class Responder {
 public:
  Responder(SendPools& pools, Pool<Inbound>& inbounds, Outstanding& outstanding)
      : writer(outstanding.writer), outstanding_(outstanding), pools_(pools), inbounds_(inbounds) {}

  /// The response to the request `id`, with `room` bytes of its own. The caller sets its source or
  /// its error, and then sends it.
  Outbound& make_response(uint64_t id, size_t room) {
    return outstanding_.add_response(id, pools_.copies.take(room));
  }
  void send(Outbound& response);

  /// For a request in order that has succeeded and fetches nothing. One frame confirms a run.
  void confirm(size_t requests = 1) {
    if (std::exchange(unconfirmed_, unconfirmed_ + requests) == 0) writer.schedule();
  }
  /// Returns room for the fetched bytes. After this the next respond_in_order() cannot throw.
  Buffer reserve(size_t fetched) {
    pools_.outbounds.reserve();
    return pools_.copies.take(fetched);
  }
  /// For any other request in order.
  void respond_in_order(int error, Buffer&& fetched);

  /// A sink counts as debt from here until free_sink().
  void add_sink() { ++sinks_; }
  /// Sends the CTS or the response that the sink's stage calls for, and after a response frees it.
  void reply(Inbound& sink);
  void free_sink(Inbound& sink);
  /// What the peer's requests make us hold, in credit for requests.
  int64_t debt() const { return sinks_ * kHeaderCost + outstanding_.response_debt(); }

  void grant(Credit credit, int64_t byte_window, bool recall);
  void refund(Credit credit);
  /// The peer has restarted, and knows nothing of the credit that we owed it.
  void forget_credit();

  // For the Sender.

  /// Writes the confirmations that are due, if the channel takes them at once.
  bool confirm_now();
  /// An *answer* tells the peer that a request of its own has succeeded.
  enum class Control : uint8_t { none, answer, other };
  /// Begins any frame but a response that has an Outbound. These frames are short, and each follows
  /// one of the peer's, so they may go first without starving the rest.
  Control begin_control_frame();
  bool has_answers() const;
  bool has_confirmations() const { return unconfirmed_ > 0; }
  bool has_response() const { return !responses_.empty(); }
  Outbound& take_response();

  FrameWriter& writer;

 private:
  /// A confirmation must not pass an earlier response in order.
  bool may_confirm() const { return unconfirmed_ > 0 && queued_in_order_ == 0; }
  void begin_reply(Inbound& sink);

  uint32_t unconfirmed_ = 0;
  uint32_t queued_in_order_ = 0;  // among `responses_`
  int64_t sinks_ = 0;
  Outstanding& outstanding_;
  SendPools& pools_;
  Pool<Inbound>& inbounds_;
  std::optional<Frame> grant_;
  Credit refund_;
  List<Outbound, &Outbound::queue_hook> responses_;
  List<Inbound, &Inbound::reply_hook> replies_;
};

}  // namespace netshm
