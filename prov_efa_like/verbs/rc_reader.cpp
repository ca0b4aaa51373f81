#include "prov_efa_like/verbs/rc_reader.hpp"

#include "core/os/cancellation.hpp"

namespace netshm::net::verbs {
namespace {

using Kind = LinkMessage::Kind;
using Stage = RcLink::Stage;

constexpr Duration kFirstBackoff = 1s;
constexpr unsigned kMostDoublings = 8;

}  // namespace

RcReader::RcReader(const Attachment& attachment, size_t pool_size)
    : attachment_(attachment),
      pool_size_(std::min(pool_size, attachment.port().limits.max_cqe / (2 * RcLink::kDepth))),
      // The queue has twice the room, as destroyed links may have left completions in it.
      completions_(attachment.channel->make_queue(2 * pool_size_ * RcLink::kDepth)),
      exposures_(attachment) {}

RcReader::~RcReader() {
  for (RcLink& link : links_) link.halt();
}

size_t RcReader::expose(Channel& to, SingleCopySource& source, MutableBytes descriptor) noexcept {
  auto& channel = static_cast<SidebandChannel&>(to);
  if (!find(channel) && !has_room()) return 0;
  const uint64_t ticket = exposures_.add(channel, source);
  if (ticket == 0) return 0;
  if (find(channel)) use(channel);  // marks it as recently used
  store(descriptor.data(), ticket);
  return sizeof ticket;
}

void RcReader::withdraw(SingleCopySource& source) noexcept {
  const auto link = std::ranges::find(links_, exposures_.remove(source), &RcLink::id);
  if (link == links_.end()) return;
  const NoCancellation guard;
  link->halt();
  close(*link);
}

bool RcReader::pull(SingleCopySink& sink) noexcept {
  auto& channel = static_cast<SidebandChannel&>(*sink.channel);
  const NoCancellation guard;
  if (sink.descriptor_size != sizeof(uint64_t)) return false;
  const auto backoff = backoffs_.find(&channel);
  if (backoff != backoffs_.end() && Clock::now() < backoff->second.until) return false;
  RcLink* link = use(channel);
  due_ = kAtOnce;
  const auto ticket = load<uint64_t>(sink.descriptor.data());
  if (!link || !succeeds([&] { link->pulls.push_back({&sink, ticket}); })) return false;
  host_->request_poll(false);
  return true;
}

bool RcReader::abandon(SingleCopySink& sink) noexcept {
  const NoCancellation guard;
  const auto fills_it = [&](const Pull& pull) { return pull.sink == &sink; };
  if (RcLink* link = find(static_cast<SidebandChannel&>(*sink.channel))) {
    const auto pull = std::ranges::find_if(link->pulls, fills_it);
    if (pull != link->pulls.end() && pull->requested > 0) {
      close(*link);  // a posted read can be cancelled only with its queue pair
    } else if (pull != link->pulls.end()) {
      link->pulls.erase(pull);
      due_ = kAtOnce;  // other pulls may have waited behind this one
    }
  }
  ended_.remove_if(fills_it);
  return true;
}

void RcReader::forget(SidebandChannel& channel) noexcept {
  const NoCancellation guard;
  if (RcLink* link = find(channel)) cut(*link);
  backoffs_.erase(&channel);
  for (Pull& pull : ended_) {
    if (&pull.channel() != &channel) continue;
    pull.must_release = false;  // there is nobody left to ask
    due_ = kAtOnce;
  }
}

RcLink* RcReader::find(const SidebandChannel& channel) {
  const auto found =
      std::ranges::find(links_, &channel, [](const RcLink& link) { return &link.channel; });
  return found == links_.end() ? nullptr : &*found;
}

RcLink* RcReader::least_recently_used_idle() {
  for (RcLink& link : links_) {
    if (link.pulls.empty() && !exposures_.has_any_for(link.channel)) return &link;
  }
  return nullptr;
}

RcLink* RcReader::use(SidebandChannel& channel) {
  for (auto link = links_.begin(); link != links_.end(); ++link) {
    if (&link->channel != &channel) continue;
    links_.splice(links_.end(), links_, link);
    return &*link;
  }
  if (!has_room()) return nullptr;
  if (links_.size() == pool_size_) close(*least_recently_used_idle());
  const auto add = [&] {
    links_.emplace_back(attachment_, completions_, channel, ++last_link_id_, mtu_for(channel));
  };
  return succeeds(add) ? &links_.back() : nullptr;
}

/// RC cannot discover a hop with a small MTU, so it takes the size that datagrams have found. That
/// size grows back after a while, so repeated failures of RC make us assume such a hop too.
size_t RcReader::mtu_for(const SidebandChannel& channel) const {
  const auto backoff = backoffs_.find(&channel);
  const bool doubtful = backoff != backoffs_.end() && backoff->second.failures > 1;
  return std::min(channel.largest_datagram(), doubtful ? kMtuOfPlainEthernet : SIZE_MAX);
}

void RcReader::back_off(const RcLink& link) noexcept {
  succeeds([&] {
    Backoff& backoff = backoffs_[&link.channel];
    backoff.until =
        Clock::now() + kFirstBackoff * (1 << std::min(backoff.failures++, kMostDoublings));
  });
}

void RcReader::drop(RcLink& link) {
  if (link.is_reading()) link.halt();
  if (!link.pulls.empty()) due_ = kAtOnce;
  ended_.splice(ended_.end(), link.pulls);
  links_.remove_if([id = link.id](const RcLink& each) { return each.id == id; });
}

void RcReader::cut(RcLink& link) {
  if (exposures_.are_read_on(link)) link.halt();
  drop(link);
}

void RcReader::close(RcLink& link) {
  // If this message is lost, the peer's next request or locate is answered afresh.
  if (link.theirs) link.send({link.owes_answer && !link.accepted ? Kind::refuse : Kind::close});
  cut(link);
}

void RcReader::give_up(RcLink& link) {
  ended_.splice(ended_.end(), link.pulls);
  link.requests = {};
}

void RcReader::on_sideband(SidebandChannel& channel, Bytes bytes) noexcept {
  const NoCancellation guard;
  if (bytes.size() != sizeof(LinkMessage)) return;
  const auto message = load<LinkMessage>(bytes.data());
  due_ = kAtOnce;
  if (message.kind == Kind::request) return on_request(channel, message.from);
  if (message.kind == Kind::release) return exposures_.on_release(channel, message.ticket);
  if (message.kind == Kind::released) return on_released(channel, message.ticket);
  RcLink* link = find(channel);
  if (!link || link->ours() != message.to) {
    if (message.kind == Kind::locate)
      channel.send_sideband(bytes_of(LinkMessage{Kind::close, message.to, message.from}));
    return;
  }
  const bool connected = link->stage() == Stage::connected && link->theirs == message.from;
  if (message.kind == Kind::refuse) {
    if (!link->accepted) give_up(*link);
  } else if (message.kind == Kind::accept) {
    if (!link->theirs) link->theirs = message.from;
    link->accepted = link->theirs == message.from;
    if (!link->accepted) close(*link);
  } else if (message.kind == Kind::close) {
    drop(*link);
  } else if (message.kind == Kind::locate && connected) {
    exposures_.on_locate(*link, message.ticket);
  } else if (message.kind == Kind::located && connected) {
    link->on_located(message, ended_);
  }
}

void RcReader::on_request(SidebandChannel& channel, const LinkEnd& theirs) {
  // A queue pair connects only once, so when the peer has a new one we need a new one too.
  if (RcLink* old = find(channel); old && old->theirs.value_or(theirs) != theirs) drop(*old);
  RcLink* link = use(channel);
  if (!link) return channel.send_sideband(bytes_of(LinkMessage{Kind::refuse, {}, theirs}));
  link->theirs = theirs;
  link->owes_answer = true;
}

void RcReader::on_released(const SidebandChannel& channel, uint64_t ticket) {
  for (Pull& pull : ended_) {
    if (pull.ticket == ticket && &pull.channel() == &channel) pull.must_release = false;
  }
}

/// If no answer comes, the pull is reported anyway, and the peer deregisters on our response.
void RcReader::ask_for_release(Pull& pull, Time now) {
  pull.target.reset();
  pull.must_release = !pull.releasing.expired(now, [&] {
    const LinkMessage message{.kind = Kind::release, .ticket = pull.ticket};
    pull.channel().send_sideband(bytes_of(message));
  });
  if (pull.must_release) due_ = std::min(due_, pull.releasing.due());
}

void RcReader::follow_port() {
  const PortState state = attachment_.adapter.state();
  if (state.routes_like(port_state_)) return;
  port_state_ = state;
  while (!links_.empty()) close(links_.front());
}

void RcReader::collect() {
  std::array<ibv_wc, RcLink::kDepth> done;
  int count = 0;
  while ((count = ibv_poll_cq(completions_.get(), done.size(), done.data())) > 0) {
    due_ = kAtOnce;
    for (const ibv_wc& read : std::span(done.data(), count)) {
      const auto link = std::ranges::find(links_, read.wr_id, &RcLink::id);
      if (link == links_.end()) continue;
      if (read.status == IBV_WC_SUCCESS) {
        link->on_read(ended_);
        backoffs_.erase(&link->channel);
        continue;
      }
      log::info("an RDMA read failed, so datagrams take over: {}", ibv_wc_status_str(read.status));
      if (read.status == IBV_WC_RETRY_EXC_ERR) back_off(*link);
      link->on_error();
      close(*link);
    }
  }
  while (count < 0 && !links_.empty()) close(links_.front());
}

void RcReader::advance(RcLink& link, Time now) {
  link.settle();
  const bool connected = link.stage() == Stage::connected;
  if (connected && std::exchange(link.owes_answer, false)) link.send({Kind::accept});
  if (connected && link.accepted) {
    link.requests = {};
    due_ = std::min(due_, link.advance(ended_, now));
    reading_ |= link.is_reading();
  } else if (link.stage() != Stage::failed && !link.pulls.empty()) {
    const auto request = [&] {
      if (link.stage() != Stage::creating && !link.accepted) link.send({Kind::request});
    };
    if (link.requests.expired(now, request)) {
      back_off(link);
      return give_up(link);
    }
    due_ = std::min(due_, link.requests.due());
  }
  if (link.stage() != Stage::failed) return;
  back_off(link);
  close(link);
}

bool RcReader::poll() {
  const NoCancellation guard;
  follow_port();
  if (reading_) collect();
  if (attachment_.doorbell->take(rings_)) {
    exposures_.answer_waiting(links_);
    due_ = kAtOnce;
  }
  if (due_ == kNever) return false;
  const Time now = Clock::now();
  if (now < due_) return false;
  due_ = kNever;
  reading_ = false;
  for (auto next = links_.begin(); next != links_.end();) advance(*next++, now);
  for (Pull& pull : ended_) {
    if (pull.must_release) ask_for_release(pull, now);
  }
  // The engine may call abandon() from pulled(), so each search starts afresh.
  for (bool worked = false;; worked = true) {
    const auto pull = std::ranges::find(ended_, false, &Pull::must_release);
    if (pull == ended_.end()) return worked;
    SingleCopySink& sink = *pull->sink;
    const bool succeeded = pull->succeeded;
    ended_.erase(pull);
    sink.pulled(succeeded);
  }
}

void RcReader::arm() {
  ibv_req_notify_cq(completions_.get(), 0);
  collect();
}

}  // namespace netshm::net::verbs
