#include "engine/target.hpp"

#include <algorithm>

#include "core/atomics.hpp"
#include "engine/engine.hpp"

namespace netshm {
namespace {

bool names_key(std::span<const fi_rma_iov> ranges, uint64_t key) {
  return std::ranges::find(ranges, key, &fi_rma_iov::key) != ranges.end();
}

size_t operand_size(const Ticket& ticket) { return ticket.op == FI_ATOMIC_READ ? 0 : ticket.size; }

void check_atomic(const Head& head, const RegionList& regions) {
  const Ticket& ticket = head.ticket;
  const size_t element = atomics::size_of(ticket.datatype);
  const size_t payload = operand_size(ticket) * (atomics::compares(ticket.op) ? 2 : 1);
  if (!atomics::kernel_for(ticket.op, ticket.datatype) || ticket.size > limits::kAtomicSize ||
      head.frame.length != payload || (ticket.size & (element - 1)) != 0 ||
      std::ranges::any_of(regions.all(),
                          [&](auto& range) { return (range.len & (element - 1)) != 0; })) {
    throw Violation("a malformed atomic");
  }
}

void check_access(const BriefAccess& access) {
  const unsigned op = access.detail & 0xff;
  const unsigned datatype = access.detail >> 8;
  const bool fetches = access.flags & BriefAccess::kFetches;
  const bool sound = access.kind == Kind::write ? !fetches
                     : access.kind == Kind::read
                         ? fetches && access.size() <= kLongestBrief
                         : atomics::valid(atomics::Family::plain, op, datatype) &&
                               (access.size() & (atomics::size_of(datatype) - 1)) == 0;
  if (!sound) throw Violation("a malformed brief access");
}

void apply_atomic(const BriefAccess& access, Bytes operands, MutableBytes memory,
                  std::byte* previous) {
  // Between atomic instructions, the operands' cache lines would come from the peer one by one.
  for (size_t at = kCacheLine; at < operands.size(); at += kCacheLine)
    __builtin_prefetch(&operands[at]);
  atomics::Operation operation{access.detail & 0xffU, unsigned{access.detail} >> 8, operands.data(),
                               nullptr, previous};
  atomics::apply(operation, memory);
}

}  // namespace

const MrEntry* Target::entry_for(uint64_t key) {
  std::optional<MrEntry>& recent = recent_[key % recent_.size()];
  if (!recent || recent->key != key) recent = regions_.find(key, endpoint_);
  return recent ? &*recent : nullptr;
}

/// Fills the empty `memory` with the first `size` bytes of the ranges, if all allow `access`.
bool Target::locate(const RegionList& regions, size_t size, uint64_t access, IoList& memory) {
  bool allowed = (access_ & access) == access;
  for (const fi_rma_iov& range : regions.all()) {
    if (range.len == 0) continue;  // as on InfiniBand, an empty range needs no key
    const MrEntry* grant = entry_for(range.key);
    const auto bytes = grant ? grant->locate(range, access) : std::nullopt;
    allowed &= bytes.has_value();
    if (bytes) memory.append(bytes->data(), std::min(bytes->size(), size - memory.size()));
  }
  if (allowed && memory.size() == size) return true;
  memory.clear();
  return false;
}

// An endpoint counts a fetching atomic as a read, and a region as a write if it is one.
void Target::count_on_endpoint(bool fetched) const {
  const Bindings& outlets = engine_.reporter.rx;
  if (Counter* counter = fetched ? outlets.reads : outlets.writes) counter->count(true);
}

void Target::count(const RegionList& regions, bool fetched, bool written) {
  count_on_endpoint(fetched);
  for (size_t i = 0; i < regions.count; ++i) {
    const uint64_t key = regions.ranges[i].key;
    const MrEntry* grant = names_key(regions.all().first(i), key) ? nullptr : entry_for(key);
    if (grant) grant->count(written);
  }
}

void Target::report_data(const Inbound& sink, uint64_t kind) {
  if (!(sink.frame.flags & Frame::kCqData) || !engine_.reporter.rx.queue) return;
  engine_.reporter.write_arrival({.flags = kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                                  .size = sink.ticket.size,
                                  .data = sink.frame.data},
                                 *sink.channel->peer);
}

void Target::on_brief(Channel& channel, const BriefAccess& access, Bytes payload) {
  check_access(access);
  const bool fetches = access.flags & BriefAccess::kFetches;
  const bool writes = access.kind != Kind::read;
  Buffer fetched = engine_.sender.prepare_brief_answer(access.fetched_size());
  const uint64_t needed = (writes ? FI_REMOTE_WRITE : 0) | (fetches ? FI_REMOTE_READ : 0);
  const MrEntry* grant = (access_ & needed) == needed ? entry_for(access.key) : nullptr;
  const auto memory =
      grant ? grant->locate({access.address, access.size(), access.key}, needed) : std::nullopt;
  if (!memory) return engine_.sender.answer_briefly(channel, FI_EACCES, {});

  switch (access.kind) {
    case Kind::write: copy_bytes(memory->data(), payload); break;
    case Kind::read: copy_bytes(fetched.data(), *memory); break;
    default: apply_atomic(access, payload, *memory, fetched.data());
  }
  count_on_endpoint(fetches);
  grant->count(writes);
  if (!fetches) return engine_.sender.confirm(channel);
  engine_.sender.answer_briefly(channel, 0, std::move(fetched));
}

void Target::on_write(Channel& channel, const Head& head) {
  Inbound& sink = engine_.receiver.open(channel, head.frame, head.ticket);
  sink.regions.assign(head.regions);
  if (locate(sink.regions, head.ticket.size, FI_REMOTE_WRITE, sink.target)) {
    sink.purpose = Inbound::Purpose::write;
    writes_.push_back(sink);
  } else {
    sink.error = FI_EACCES;
  }
  engine_.receiver.fill(sink, head);
}

void Target::finish_write(Inbound& sink, const Failure* failure) {
  sink.region_hook.unlink();
  if (failure || sink.error != 0) return;
  report_data(sink, FI_RMA);
  count(sink.regions, false, true);
}

void Target::on_read(Channel& channel, const Head& head) {
  Outbound& answer = engine_.sender.make_answer(channel, head.ticket.id, 0);
  answer.regions.assign(head.regions);
  if (locate(answer.regions, head.ticket.size, FI_REMOTE_READ, answer.source)) {
    reads_.push_back(answer);
  } else {
    answer.error = FI_EACCES;
  }
  engine_.sender.send_answer(answer);
}

void Target::on_atomic(Channel& channel, const Head& head) {
  RegionList regions;
  regions.assign(head.regions);
  check_atomic(head, regions);
  Buffer operands = engine_.receiver.take_staging(head.frame.length);
  const Ticket& ticket = head.ticket;
  Outbound* answer =
      ticket.fetches ? &engine_.sender.make_answer(channel, ticket.id, ticket.size) : nullptr;
  Inbound& sink = engine_.receiver.open(channel, head.frame, ticket);
  sink.purpose = Inbound::Purpose::atomic;
  sink.regions = regions;
  sink.staging = std::move(operands);
  sink.target = IoList(sink.staging.bytes());
  sink.outbound = answer;
  if (answer) sink.frame.flags &= ~Frame::kTicketed;  // the old values are the answer
  engine_.receiver.fill(sink, head);
}

void Target::finish_atomic(Inbound& sink, const Failure* failure) {
  if (failure) return;
  const Ticket& ticket = sink.ticket;
  Outbound* answer = sink.outbound;
  const bool writes = ticket.op != FI_ATOMIC_READ;
  const uint64_t access = (writes ? FI_REMOTE_WRITE : 0) | (answer || !writes ? FI_REMOTE_READ : 0);
  if (IoList memory; locate(sink.regions, ticket.size, access, memory)) {
    const std::byte* operand = sink.staging.data();
    atomics::Operation operation{ticket.op, ticket.datatype, operand,
                                 atomics::compares(ticket.op) ? operand + ticket.size : nullptr,
                                 answer ? answer->copy.data() : nullptr};
    for (const iovec& part : memory.parts()) {
      atomics::apply(operation, {static_cast<std::byte*>(part.iov_base), part.iov_len});
    }
    report_data(sink, FI_ATOMIC);
    count(sink.regions, answer != nullptr, writes);
    if (answer) answer->source = IoList(answer->copy.bytes());
  } else {
    (answer ? answer->error : sink.error) = FI_EACCES;
  }
  if (answer) engine_.sender.send_answer(*answer);
}

void Target::region_changed(uint64_t key, bool closed) {
  recent_[key % recent_.size()].reset();
  if (!closed) return;
  for (auto next = writes_.begin(); next != writes_.end();) {
    Inbound& sink = *next++;
    if (names_key(sink.regions.all(), key)) engine_.receiver.cut(sink, FI_EACCES);
  }
  for (auto next = reads_.begin(); next != reads_.end();) {
    Outbound& answer = *next++;
    if (names_key(answer.regions.all(), key)) engine_.sender.cut(answer, FI_EACCES);
  }
}

}  // namespace netshm
