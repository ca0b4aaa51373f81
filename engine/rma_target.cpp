#include "engine/rma_target.hpp"

#include "core/tables/atomics.hpp"

namespace netshm {
namespace {

bool names_key(std::span<const fi_rma_iov> ranges, uint64_t key) {
  return std::ranges::find(ranges, key, &fi_rma_iov::key) != ranges.end();
}

void check_atomic(const Head& head, const RegionList& regions) {
  const RequestHeader& request = head.request;
  const size_t element = atomics::size_of(request.datatype);
  const size_t operands = request.op == FI_ATOMIC_READ ? 0 : request.size;
  if (!atomics::kernel_for(request.op, request.datatype) || request.size > limits::kAtomicSize ||
      head.frame.length != operands * (atomics::compares(request.op) ? 2 : 1) ||
      (request.size & (element - 1)) != 0 || std::ranges::any_of(regions.all(), [&](auto& range) {
        return (range.len & (element - 1)) != 0;
      })) {
    throw Violation("a malformed atomic");
  }
}

void check_inline(const InlineRma& frame) {
  const bool fetches = frame.flags & Frame::kFetches;
  bool sound = !fetches;
  if (frame.kind == Kind::read) {
    sound = fetches && frame.size() <= kLongestInlineRma;
  } else if (frame.kind == Kind::atomic) {
    const auto family = frame.compares() ? atomics::Family::comparing : atomics::Family::plain;
    const size_t unit = atomics::size_of(frame.datatype()) * (frame.compares() ? 2 : 1);
    sound =
        atomics::valid(family, frame.op(), frame.datatype()) && (frame.length & (unit - 1)) == 0;
  }
  if (!sound) throw Violation("a malformed inline access");
}

/// Returns 0 or an error.
int apply_atomic(atomics::Operation operation, const IoList& memory) {
  if (!memory.on_host()) [[unlikely]]
    return succeeds([&] { hmem::apply(operation, memory); }) ? 0 : hmem::kCopyFailed;
  // Each atomic instruction waits for earlier loads, so the operands would come line by line.
  for (size_t at = kCacheLine; operation.operand && at < memory.size(); at += kCacheLine)
    __builtin_prefetch(operation.operand + at);
  for (const iovec& part : memory.parts()) {
    atomics::apply(operation, {static_cast<std::byte*>(part.iov_base), part.iov_len});
  }
  return 0;
}

/// Returns 0 or an error.
[[gnu::noinline]] int copy_on_device(Kind kind, Bytes payload, const IoList& memory,
                                     std::byte* fetched) {
  const bool copied = kind == Kind::write ? succeeds([&] { hmem::scatter(memory, payload); })
                                          : succeeds([&] { hmem::gather(memory, fetched); });
  return copied ? 0 : hmem::kCopyFailed;
}

}  // namespace

const MrEntry* RmaTarget::entry_for(uint64_t key) {
  std::optional<MrEntry>& recent = recent_[key % recent_.size()];
  if (!recent || recent->key != key) recent = regions_.find(key, observer_);
  return recent ? &*recent : nullptr;
}

RegionId RmaTarget::pinned_region(const RegionList& regions) {
  const MrEntry* entry = regions.count == 1 ? entry_for(regions.ranges[0].key) : nullptr;
  return entry ? entry->pinned : RegionId::none;
}

/// Fills the empty `memory`, if all ranges allow the access.
template <size_t kRanges>
[[gnu::always_inline]] inline bool RmaTarget::locate(const Access<kRanges>& access,
                                                     IoList& memory) {
  served_ = true;
  // An application that sees this access's bytes must see those of all earlier ones, also on a
  // processor that reorders stores.
  std::atomic_thread_fence(std::memory_order_release);
  const uint64_t needed =
      (access.writes ? FI_REMOTE_WRITE : 0) | (access.fetches ? FI_REMOTE_READ : 0);
  bool allowed = (rights_ & needed) == needed;
  for (const fi_rma_iov& range : access.ranges) {
    if (range.len == 0) continue;  // as on InfiniBand, an empty range needs no key
    const MrEntry* entry = entry_for(range.key);
    const auto bytes = entry ? entry->locate(range, needed) : std::nullopt;
    allowed &= bytes.has_value();
    if (bytes)
      memory.append(bytes->data(), std::min(bytes->size(), access.size - memory.size()),
                    entry->place);
  }
  if (allowed && memory.size() == access.size) return true;
  memory.clear();
  return false;
}

// The endpoint's counters take a fetching atomic for a read. A region's take it for a write if it
// changes the memory.
template <size_t kRanges>
[[gnu::always_inline]] inline void RmaTarget::count(const Access<kRanges>& access) {
  const Bindings& bound = completions_.rx;
  if (EventCounter* counter = access.fetches ? bound.reads : bound.writes) counter->count(true);
  for (size_t i = 0; i < access.ranges.size(); ++i) {
    const uint64_t key = access.ranges[i].key;
    if (i > 0 && names_key(access.ranges.first(i), key)) continue;
    if (const MrEntry* entry = entry_for(key)) entry->count(access.writes);
  }
}

void RmaTarget::count_accesses(const MrEntry& region, uint64_t rights, uint64_t times) noexcept {
  const Bindings& bound = completions_.rx;
  if (EventCounter* counter = rights & FI_REMOTE_READ ? bound.reads : bound.writes)
    counter->count_many(times);
  if (EventCounter* counter = rights & FI_REMOTE_WRITE ? region.writes : region.reads)
    counter->count_many(times);
}

std::optional<SharedRegion> RmaTarget::shared_region(uint64_t key) {
  const MrEntry* entry = refuses_windows_ ? nullptr : entry_for(key);
  if (!entry || entry->place != Place::host || (entry->access & rights_) == 0) return {};
  const Bindings& bound = completions_.rx;
  SharedRegion region{*entry, entry->reads || entry->writes || bound.reads || bound.writes};
  region.entry.access &= rights_;
  return region;
}

RmaTarget::Access<std::dynamic_extent> RmaTarget::access_of(const RegionList& regions, Kind kind,
                                                            const RequestHeader& request) {
  const bool reads = kind == Kind::read || (kind == Kind::atomic && request.op == FI_ATOMIC_READ);
  return {regions.all(), request.size, !reads, reads || (kind == Kind::atomic && request.fetches)};
}

void RmaTarget::on_inline(Responder& responder, const InlineRma& frame, Bytes payload) {
  check_inline(frame);
  Buffer fetched = responder.reserve(frame.fetched_size());
  const std::array<fi_rma_iov, 1> range{{{frame.address, frame.size(), frame.key}}};
  const Access<1> access{range, frame.size(), frame.kind != Kind::read,
                         (frame.flags & Frame::kFetches) != 0};
  IoList memory;
  if (!locate(access, memory)) return responder.respond_in_order(FI_EACCES, {});
  int error = 0;
  if (frame.kind == Kind::atomic) {
    const std::byte* compare = frame.compares() ? payload.data() + frame.size() : nullptr;
    error = apply_atomic({frame.op(), frame.datatype(), payload.data(), compare, fetched.data()},
                         memory);
  } else if (!memory.on_host()) [[unlikely]] {
    error = copy_on_device(frame.kind, payload, memory, fetched.data());
  } else if (frame.kind == Kind::write) {
    copy_value(memory.start(), payload);
  } else {
    memory.gather(fetched.data());
  }
  if (error != 0) return responder.respond_in_order(error, {});
  count(access);
  access.fetches ? responder.respond_in_order(0, std::move(fetched)) : responder.confirm();
}

void RmaTarget::on_request(Receiver& receiver, const Head& head) {
  Responder& responder = receiver.responder;
  const Kind kind = head.frame.kind;
  const RequestHeader& request = head.request;
  RegionList regions;
  regions.assign(head.regions);

  if (kind == Kind::read) {
    Outbound& response = responder.make_response(request.id, 0);
    response.regions = regions;
    response.completion.listener = this;
    response.error = locate(access_of(regions, kind, request), response.source) ? 0 : FI_EACCES;
    if (response.error == 0) reads_.push_back(response);
    response.source.set_region(pinned_region(regions));
    return responder.send(response);
  }

  Buffer operands;
  Outbound* response = nullptr;
  if (kind == Kind::atomic) {
    check_atomic(head, regions);
    operands = receiver.take_buffer(head.frame.length);
    if (request.fetches) response = &responder.make_response(request.id, request.size);
  }
  Inbound& sink = receiver.open(head.frame, request, this);
  sink.regions = regions;
  if (kind == Kind::atomic) {
    sink.operands = std::move(operands);
    sink.target = IoList(sink.operands.bytes());
    sink.outbound = response;
    if (response) sink.frame.flags &= ~Frame::kHasId;  // the old values are the response
  } else if (locate(access_of(regions, kind, request), sink.target)) {
    writes_.push_back(sink);
    sink.target.set_region(pinned_region(regions));
  } else {
    sink.error = FI_EACCES;
  }
  receiver.fill(sink, head);
}

void RmaTarget::finished(Inbound& sink, const Failure* failure) {
  if (failure) return;
  const Kind kind = sink.frame.kind;
  if (kind == Kind::atomic) finish_atomic(sink);
  if (sink.error != 0) return;
  if (sink.frame.flags & Frame::kCqData && completions_.rx.queue) {
    completions_.write_arrival(
        {.flags = (kind == Kind::atomic ? FI_ATOMIC : FI_RMA) | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
         .size = sink.request.size,
         .data = sink.frame.data},
        sink.receiver->peer());
  }
  count(access_of(sink.regions, kind, sink.request));
}

void RmaTarget::finish_atomic(Inbound& sink) {
  const RequestHeader& request = sink.request;
  Outbound* response = sink.outbound;
  IoList memory;
  if (locate(access_of(sink.regions, Kind::atomic, request), memory)) {
    const std::byte* operand = sink.operands.data();
    sink.error = apply_atomic({request.op, request.datatype, operand,
                               atomics::compares(request.op) ? operand + request.size : nullptr,
                               response ? response->copy.data() : nullptr},
                              memory);
    if (response && sink.error == 0) response->source = IoList(response->copy.bytes());
  } else {
    sink.error = FI_EACCES;
  }
  if (!response) return;
  response->error = sink.error;
  sink.receiver->responder.send(*response);
}

void RmaTarget::completed(void* response, int /*error*/, size_t /*size*/, uint64_t /*data*/) {
  const auto& served = *static_cast<const Outbound*>(response);
  count(access_of(served.regions, Kind::read, served.request));
}

bool RmaTarget::region_changed(uint64_t key, bool closed) {
  recent_[key % recent_.size()].reset();
  if (!closed) return true;
  for (auto next = reads_.begin(); next != reads_.end();) {
    Outbound& response = *next++;
    if (names_key(response.regions.all(), key)) response.owner->cut(response, FI_EACCES);
  }
  bool released = true;
  for (auto next = writes_.begin(); next != writes_.end();) {
    Inbound& sink = *next++;
    if (names_key(sink.regions.all(), key)) released &= sink.receiver->cut(sink, FI_EACCES);
  }
  return released;
}

}  // namespace netshm
