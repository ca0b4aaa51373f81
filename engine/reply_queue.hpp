#pragma once

#include <optional>

#include "core/base/pool.hpp"
#include "engine/credit.hpp"
#include "engine/frame_writer.hpp"

namespace netshm {

/// What a session owes its peer: credit, replies to its rendezvous, and responses. It keeps them in
/// the order that the protocol demands, until the Sender has room for them.
class ReplyQueue {
 public:
  explicit ReplyQueue(Pool<Inbound>& inbounds) : inbounds_(inbounds) {}

  /// In credit for requests: what the open sinks and the responses hold.
  int64_t debt() const { return debt_; }
  Inbound& open_sink();
  void free_sink(Inbound& sink);
  void open_response(const Outbound& response) { debt_ += rma_cost(response.copy.size()).requests; }
  void free_response(const Outbound& response) { debt_ -= rma_cost(response.copy.size()).requests; }

  /// Returns whether it is the first of a run, which one frame confirms.
  bool add_confirmation() { return unconfirmed_++ == 0; }
  bool has_confirmations() const { return unconfirmed_ > 0; }
  /// Whether a response in order may be written now, without passing one that is queued.
  bool may_respond_in_order() const { return queued_in_order_ == 0; }
  uint32_t confirmations_due() const { return may_respond_in_order() ? unconfirmed_ : 0; }
  uint32_t take_confirmations() { return std::exchange(unconfirmed_, 0); }

  void add_response(Outbound& response);
  bool has_response() const { return !responses_.empty(); }
  Outbound& take_response();

  void add_reply(Inbound& sink) { replies_.push_back(sink); }

  /// Merges it with a grant that still waits, and returns the result.
  const Frame& add_grant(Credit credit, int64_t byte_window, bool recall);
  void forget_grant() { grant_.reset(); }
  void add_refund(Credit credit) { refund_ += credit; }
  void forget_refund() { refund_ = {}; }
  bool has_refund() const { return refund_ != Credit{}; }

  /// An answer tells the peer that a request of its own has succeeded.
  enum class Control : uint8_t { none, answer, other };
  /// Anything but a response with a record of its own. These frames are short, and each follows
  /// one of the peer's, so they cannot starve the rest.
  Control begin_control_frame(FrameWriter& writer);
  /// Whether begin_control_frame() has answers to give.
  bool has_answers() const;

 private:
  void begin_reply(Inbound& sink, FrameWriter& writer);

  Pool<Inbound>& inbounds_;
  int64_t debt_ = 0;
  uint32_t unconfirmed_ = 0;
  uint32_t queued_in_order_ = 0;  // of `responses_`
  std::optional<Frame> grant_;
  Credit refund_;
  List<Outbound, &Outbound::queue_hook> responses_;
  List<Inbound, &Inbound::reply_hook> replies_;
};

}  // namespace netshm
