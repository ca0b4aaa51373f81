#include "prov_efa_like/verbs/rc_reader.hpp"

#include "core/cancellation.hpp"

namespace netshm::net::verbs {
namespace {

constexpr size_t kMostExposures = 1024;
constexpr Duration kFirstRequestPause = 10ms;
constexpr uint32_t kMostRequests = 7;
// A region's address for the device must lie in its page as the real one does.
constexpr size_t kHugePage = 2 * kMiB;

bool covers(const RemoteRanges& ranges, size_t size) {
  for (const RemoteRange& range : ranges) size -= std::min(size, range.size);
  return size == 0;
}

}  // namespace

RcReader::RcReader(const Port& port, ibv_pd* domain, const CompletionChannel& channel,
                   size_t pool_size)
    : port_(port),
      domain_(domain),
      pool_size_(std::min(pool_size, port.limits.max_cqe / (2 * RcLink::kDepth))),
      // The queue has twice the room, as destroyed links may have left completions in it.
      completions_(channel.make_queue(2 * pool_size_ * RcLink::kDepth)) {}

size_t RcReader::expose(SidebandChannel& channel, SingleCopySource& source,
                        MutableBytes descriptor) noexcept {
  const NoCancellation guard;
  if (exposures_.size() >= kMostExposures || !(find(channel) || has_room())) return 0;
  Registrations registrations;
  RemoteRanges ranges{};
  for (size_t i = 0; const iovec& part : source.source.parts()) {
    if (part.iov_len == 0) continue;
    // Devices reuse keys, but we use no address twice: a source that was withdrawn cannot be
    // mistaken for a later one of the same buffer.
    const uint64_t address = next_address_ + reinterpret_cast<uintptr_t>(part.iov_base) % kHugePage;
    next_address_ = round_up(address + part.iov_len, kHugePage);
    registrations[i].reset(
        ibv_reg_mr_iova2(domain_, part.iov_base, part.iov_len, address, IBV_ACCESS_REMOTE_READ));
    if (!registrations[i]) {
      log::info("a send buffer cannot be registered, so it goes in datagrams: {}",
                error_name(errno));
      return 0;
    }
    ranges[i] = {address, part.iov_len, registrations[i]->rkey, 0};
    ++i;
  }
  if (!succeeds([&] { exposures_.emplace(&source, Exposure{&channel, std::move(registrations)}); }))
    return 0;
  if (find(channel)) use(channel);
  store(descriptor.data(), ranges);
  return sizeof ranges;
}

bool RcReader::pull(SidebandChannel& channel, SingleCopySink& sink) noexcept {
  const NoCancellation guard;
  const auto source = load<RemoteRanges>(sink.descriptor.data());
  if (sink.descriptor_size != sizeof source || !covers(source, sink.expected)) return false;
  RcLink* link = use(channel);
  due_ = kAtOnce;
  return link && succeeds([&] { link->pulls.push_back({&sink, source}); });
}

void RcReader::abandon(SingleCopySink& sink) noexcept {
  const NoCancellation guard;
  const auto fills_it = [&](const Pull& pull) { return pull.sink == &sink; };
  if (RcLink* link = find(static_cast<SidebandChannel&>(*sink.channel))) {
    const auto pull = std::ranges::find_if(link->pulls, fills_it);
    if (pull != link->pulls.end() && pull->requested > 0) {
      close(*link);  // a posted read can be cancelled only with its queue pair
    } else if (pull != link->pulls.end()) {
      link->pulls.erase(pull);
    }
  }
  ended_.remove_if(fills_it);
}

void RcReader::forget(SidebandChannel& channel) noexcept {
  const NoCancellation guard;
  if (RcLink* link = find(channel)) drop(*link);
}

RcLink* RcReader::find(const SidebandChannel& channel) {
  const auto found =
      std::ranges::find(links_, &channel, [](const RcLink& link) { return &link.channel; });
  return found == links_.end() ? nullptr : &*found;
}

RcLink* RcReader::least_recently_used_idle() {
  for (RcLink& link : links_) {
    const auto may_be_read = [&](const auto& item) { return item.second.channel == &link.channel; };
    if (link.pulls.empty() && std::ranges::none_of(exposures_, may_be_read)) return &link;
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
    links_.emplace_back(port_, domain_, completions_.get(), channel, ++last_link_id_);
  };
  return succeeds(add) ? &links_.back() : nullptr;
}

void RcReader::drop(RcLink& link) {
  link.shut(ended_);
  links_.remove_if([id = link.id](const RcLink& each) { return each.id == id; });
}

void RcReader::close(RcLink& link) {
  // If this is lost, the peer's next read times out.
  if (link.theirs())
    link.channel.send_sideband(
        bytes_of(LinkMessage{LinkMessage::Kind::close, link.ours(), *link.theirs()}));
  drop(link);
}

void RcReader::on_sideband(SidebandChannel& channel, Bytes bytes) noexcept {
  const NoCancellation guard;
  if (bytes.size() != sizeof(LinkMessage)) return;
  const auto message = load<LinkMessage>(bytes.data());
  due_ = kAtOnce;
  if (message.kind == LinkMessage::Kind::request) return on_request(channel, message.from);
  RcLink* link = find(channel);
  if (!link || link->ours() != message.to) return;
  if (message.kind == LinkMessage::Kind::refuse) {
    if (!link->accepted) give_up(*link);
  } else if (message.kind == LinkMessage::Kind::accept) {
    if (!link->theirs()) succeeds([&] { link->connect(message.from); });
    link->accepted = link->theirs() == message.from;
    if (!link->accepted) close(*link);
  } else if (message.kind == LinkMessage::Kind::close) {
    drop(*link);
  }
}

void RcReader::on_request(SidebandChannel& channel, const LinkEnd& theirs) {
  // A queue pair connects only once, so when the peer has a new one we need a new one too.
  if (RcLink* old = find(channel); old && old->theirs().value_or(theirs) != theirs) drop(*old);
  RcLink* link = use(channel);
  if (link && (link->theirs() || succeeds([&] { link->connect(theirs); }))) {
    return channel.send_sideband(
        bytes_of(LinkMessage{LinkMessage::Kind::accept, link->ours(), theirs}));
  }
  if (link) drop(*link);
  channel.send_sideband(bytes_of(LinkMessage{LinkMessage::Kind::refuse, {}, theirs}));
}

/// The queue pair stays, for the next pull to ask again.
void RcReader::give_up(RcLink& link) {
  ended_.splice(ended_.end(), link.pulls);
  link.requests = 0;
  link.request_at = kAtOnce;
}

void RcReader::request(RcLink& link, Time now) {
  if (now >= link.request_at) {
    if (link.requests == kMostRequests) return give_up(link);
    link.channel.send_sideband(bytes_of(LinkMessage{LinkMessage::Kind::request, link.ours(), {}}));
    link.request_at = now + kFirstRequestPause * (1 << link.requests++);
  }
  due_ = std::min(due_, link.request_at);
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
      } else {
        log::info("an RDMA read failed, so datagrams take over: {}",
                  ibv_wc_status_str(read.status));
        close(*link);
      }
    }
  }
  while (count < 0 && !links_.empty()) close(links_.front());
}

void RcReader::advance(Time now) {
  due_ = kNever;
  reading_ = false;
  for (auto next = links_.begin(); next != links_.end();) {
    RcLink& link = *next++;
    if (link.pulls.empty()) continue;
    if (!link.accepted) {
      request(link, now);
    } else if (link.advance(ended_)) {
      reading_ = true;
    } else {
      close(link);
    }
  }
}

bool RcReader::poll(TransportHost& host) {
  const NoCancellation guard;
  if (reading_) collect();
  if (due_ != kNever) {
    if (const Time now = Clock::now(); now >= due_) advance(now);
  }
  const bool worked = !ended_.empty();
  // One at a time, because the engine may call us back.
  while (!ended_.empty()) {
    SingleCopySink& sink = *ended_.front().sink;
    const bool succeeded = ended_.front().succeeded;
    ended_.pop_front();
    host.pulled(sink, succeeded);
  }
  return worked;
}

void RcReader::arm() {
  ibv_req_notify_cq(completions_.get(), 0);
  collect();
}

}  // namespace netshm::net::verbs
