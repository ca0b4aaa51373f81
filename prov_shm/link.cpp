#include "prov_shm/link.hpp"

#include "prov_shm/greeting.hpp"
#include "prov_shm/transport.hpp"

namespace netshm::shm {
namespace {

// Above this, one copy by the kernel beats two of ours between cores that share no cache.
constexpr size_t kEagerLimit = 16 * kKiB;
// Up to here a record is in the ring itself, which spares the reader one dependent cache miss.
constexpr size_t kInlineLimit = 9 * kCacheLine - sizeof(uint64_t);
constexpr size_t kShortPayload = sizeof(Line::content) - sizeof(Frame);
// The reader copies one piece out while we copy the next in.
constexpr size_t kPieceSize = 8 * kKiB;

}  // namespace

Link::Link(ShmTransport& transport) : Channel(transport.stats, true), transport_(transport) {
  eager_limit = kEagerLimit;
}

void Link::attach(Mapping mapping, uint32_t index) {
  mapping_ = std::move(mapping);
  remote_ring_ = index;
  unpolled_ = &remote().unpolled[index];
  out = RingWriter(remote(), index);
  inline_limit_ = std::min(kInlineLimit, out.longest());
}

[[gnu::always_inline]] inline void Link::announce() {
  // No fence, which would stall on the record's line. So we may miss a flag that was only just
  // raised; its reader allows for that by polling a while longer.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (unpolled_->load(std::memory_order_relaxed)) [[unlikely]]
    tell_reader();
}

[[gnu::noinline]] void Link::tell_reader() {
  // Sequentially consistent with a reader that raises `armed` and then looks at `summary`.
  remote().pending[remote_ring_ / 64] |= 1ULL << (remote_ring_ % 64);
  remote().summary |= 1ULL << (remote_ring_ / 64);
  wake_peer();
}

void Link::wake_peer() {
  if (remote().armed == 0 || remote().armed.exchange(0) == 0) return;
  if (!transport_.doorbell().ring(doorbell))
    send_greeting(socket, {.type = Greeting::Type::knock}, nullptr);
}

bool Link::write_whole(uint64_t opening, uint64_t tag, uint64_t data,
                       const void* payload) noexcept {
  const size_t length = opening >> 32;
  std::byte* content = length <= kShortPayload ? out.reserve_line() : nullptr;
  if (!content) [[unlikely]]
    return write_longer({opening, tag, data}, bytes_at(payload, length));
  store(content, opening);
  store(content + offsetof(Frame, tag), tag);
  store(content + offsetof(Frame, data), data);
  copy_short(content + sizeof(Frame), bytes_at(payload, length));
  out.publish_line(sizeof(Frame) + length);
  announce();
  return true;
}

[[gnu::noinline]] bool Link::write_longer(const std::array<uint64_t, 3>& frame, Bytes payload) {
  if (sizeof frame + payload.size() <= inline_limit_)
    return write_inline(bytes_of(frame), payload) > 0;
  return payload.size() <= kPieceSize && write_pooled(bytes_of(frame), payload) > 0;
}

/// All or nothing.
size_t Link::write_inline(Bytes head, Bytes body) {
  const size_t size = head.size() + body.size();
  std::byte* content = out.reserve(size);
  if (!content) return 0;
  copy_bytes(content + head.size(), body);
  copy_bytes(content, head);
  out.publish(RecordType::bytes, size);
  announce();
  return size;
}

/// All or nothing. The head ends a line, so that the body is aligned.
size_t Link::write_pooled(Bytes head, Bytes body) {
  std::byte* content = out.reserve(sizeof(PoolRange));
  const size_t lead = round_up(head.size(), kCacheLine);
  const auto start =
      content ? transport_.chunks().take(borrower, lead + round_up(body.size(), kCacheLine))
              : std::nullopt;
  if (!start) return 0;
  const PoolRange range{static_cast<uint32_t>(*start + lead - head.size()),
                        static_cast<uint32_t>(head.size() + body.size())};
  std::byte* bytes = transport_.region().pool.data() + range.offset;
  copy_bytes(bytes, head);
  copy_bytes(bytes + head.size(), body);
  store(content, range);
  out.publish(RecordType::pooled, sizeof range);
  announce();
  // The next message is probably as long, and need not wait for its lines then.
  const uint32_t next = *start + lead + round_up(body.size(), kCacheLine);
  for (size_t at = next; at < std::min<size_t>(next + lead + body.size(), kChunks * kChunkSize);
       at += kCacheLine)
    prefetch_for_writing(&transport_.region().pool[at]);
  return range.size;
}

size_t Link::write_record(Bytes head, Bytes body) {
  if (head.size() + body.size() > inline_limit_) {
    const size_t written = write_pooled(head, body.first(std::min(body.size(), kPieceSize)));
    // Chunks of its own will come back. If others hold them all, the ring alone must do.
    if (written > 0 || borrower.chunks > 0) return written;
    body = body.first(std::min(body.size(), out.longest() - head.size()));
  }
  return write_inline(head, body);
}

size_t Link::write(Bytes head, Bytes body, bool /*lend*/) noexcept {
  static_assert(kLongestHead < kSmallRingLines / 4 * kCacheLine - sizeof(uint64_t));
  if (phase != Phase::open) return 0;
  size_t total = 0;
  while (!head.empty() || !body.empty()) {
    const size_t written = write_record(head, body);
    if (written == 0) {
      transport_.note_blocked(*this);
      return total;
    }
    total += written;
    body = body.subspan(written - std::exchange(head, {}).size());
  }
  blocked_hook.unlink();
  return total;
}

void Link::invite(Bytes invitation) {
  std::byte* content = out.reserve(invitation.size());
  if (!content) return;
  copy_bytes(content, invitation);
  out.publish(RecordType::invitation, invitation.size());
  announce();
}

void Link::abort(int code, const char* reason) noexcept { transport_.end(*this, code, reason); }

size_t Link::expose(Outbound& offer, MutableBytes descriptor) noexcept {
  return transport_.direct().expose(*this, offer, descriptor);
}
void Link::withdraw(Outbound& offer) noexcept { transport_.direct().withdraw(offer); }
bool Link::pull(Inbound& sink) noexcept {
  transport_.stir();
  return transport_.direct().pull(*this, sink);
}
void Link::abandon(Inbound& sink) noexcept { DirectCopier::abandon(*this, sink); }

}  // namespace netshm::shm
