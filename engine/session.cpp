#include "engine/session.hpp"

namespace netshm {
namespace {

/// Frames that lie end to end, for Session::deliver_run.
struct AdjacentFrames {
  const std::byte* peek() const { return next.size() >= sizeof(Frame) ? next.data() : nullptr; }
  bool holds(size_t size) const { return size <= next.size(); }
  void pop(size_t size) { next = next.subspan(size); }

  Bytes next;
};

}  // namespace

Session::Session(const Parts& parts, Channel& channel, Peer& peer)
    : writer(channel, parts.writers, *this),
      outstanding(parts.senders.pools, parts.senders.completions, writer, peer),
      responder(parts.senders.pools, parts.receive_pools.inbounds, outstanding),
      promises(outstanding, responder),
      sender(parts.senders, outstanding, responder, promises),
      receiver(parts.receive_pools, parts.progress, outstanding, responder),
      account_(responder, peer),
      credits_(parts.credits),
      matcher_(parts.matcher),
      target_(parts.target),
      stats_(channel.transport.stats),
      parser_(parts.receive_pools.buffers) {}

void Session::open(uint64_t incarnation) {
  stats_.peers += !is_open();
  incarnation_ = std::max<uint64_t>(incarnation, 1);
  sender.on_opened();
  credits_.open(account_);
}

size_t Session::receive(Bytes bytes) noexcept {
  const size_t total = bytes.size();
  try {
    while (!bytes.empty() && !broken_) {
      bytes =
          bytes.subspan(receiver.in_payload() ? receiver.take_payload(bytes) : take_frame(bytes));
    }
  } catch (const std::bad_alloc&) {
    log::info("out of memory: an arriving frame has to wait");
  } catch (const Violation& violation) {
    broken_ = true;
    violation.abort(channel());
  }
  between_frames_ = parser_.idle() && !receiver.in_payload() && !broken_;
  return broken_ ? total : total - bytes.size();
}

[[gnu::noinline]] void Session::deliver_with_calls(RecordRun& records) {
  deliver_run<Calls::allowed>(records);
}

void Session::landed(size_t size) noexcept {
  receiver.landed(size);
  between_frames_ = !receiver.in_payload() && !broken_;
}

[[gnu::always_inline]] inline size_t Session::take_frame(Bytes bytes) {
  AdjacentFrames frames{bytes};
  if (parser_.idle() && deliver_run<Calls::allowed>(frames) > 0)
    return bytes.size() - frames.next.size();
  return parser_.take(bytes, [this](const Frame& frame, Bytes head) {
    if (frame.flags & Frame::kInline) return on_inline(frame, head.subspan(sizeof frame));
    on_head(FrameParser::parse(frame, head));
  });
}

void Session::on_inline(const Frame& frame, Bytes payload) {
  if (frame.kind == Kind::response) {
    outstanding.on_response_in_order(frame.tag, remote_error(frame.data), payload);
  } else {
    const auto access = std::bit_cast<InlineRma>(frame);
    target_.on_inline(responder, access, payload);
    count_requests(1, rma_cost(access.fetched_size()));
  }
  stats_.rx_bytes += payload.size();
}

void Session::on_head(const Head& head) {
  const Frame& frame = head.frame;
  const bool may_buffer = frame.flags & Frame::kMayBuffer;
  const bool lacked_credit = may_buffer && frame.length == 0;
  receiver.reserve();
  switch (frame.kind) {
    case Kind::response: return receiver.on_response(head);
    case Kind::cts: return sender.on_cts(frame, head.request);
    case Kind::data: return receiver.on_data(frame);
    case Kind::credit: return sender.on_credit(frame);
    case Kind::refund: return credits_.on_refund(account_, Credit::unpack(frame.tag));
    case Kind::cancel: return matcher_.on_cancel(receiver, frame);
    case Kind::write:
    case Kind::read:
    case Kind::atomic: target_.on_request(receiver, head); break;
    default:
      matcher_.on_message(receiver, head, may_buffer && credits_.has_room_for(head.request.size));
  }
  count_requests(1, cost_of(frame, head.request));
  if (lacked_credit) credits_.on_shortage(account_);
  if (frame.descriptor > 0 && is_matched(frame.kind)) credits_.on_single_copy(account_);
}

bool Session::replay() {
  if (receiver.has_operations() || !between_frames_ || !sender.replay()) return false;
  matcher_.orphan(receiver, FI_ECONNRESET);
  credits_.close(account_);
  return true;
}

bool Session::close(const Failure& failure) {
  receiver.close(failure);
  matcher_.orphan(receiver, failure.error);
  const bool breaks_promise = promises.would_break_unheard(matcher_.completions());
  writer.close();
  outstanding.fail_all(failure);
  NETSHM_ASSERT(responder.debt() == 0);
  credits_.close(account_);
  stats_.peers -= is_open();
  return breaks_promise;
}

}  // namespace netshm
