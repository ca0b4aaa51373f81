#include "prov_shm/transport.hpp"

#include <bit>

#include "engine/engine.hpp"

namespace netshm::shm {
namespace {

constexpr size_t kRecordsPerPoll = 64;  // from one ring, so that none starves the others
constexpr size_t kPrefetchedBytes = 8192;
constexpr uint32_t kArrivalsForPolling = 8;
constexpr uint32_t kMostPolledRings = 32;
// Either is far longer than a store can linger in a processor's buffer.
constexpr uint32_t kPollsPerReview = 1 << 16;
constexpr Duration kSettlingTime = 200us;

}  // namespace

[[gnu::always_inline]] inline bool ShmTransport::take(Link& link,
                                                      const RingReader::Record& record) {
  Bytes bytes = record.content;
  if (record.type != RecordType::bytes) {
    if (record.type == RecordType::skip) return true;
    if (record.type == RecordType::invitation) {
      direct_.on_invitation(link, bytes);
      return true;
    }
    const Bytes pool = link.remote().pool;
    const auto range = load<PoolRange>(bytes.data());
    if (record.type != RecordType::pooled || range.offset > pool.size() ||
        range.size > pool.size() - range.offset) {
      throw Violation("a malformed record in shared memory");
    }
    bytes = pool.subspan(range.offset, range.size);
    // The payload is on its way while the head is read and matched.
    for (size_t at = 0; at < std::min(bytes.size(), kPrefetchedBytes); at += kCacheLine)
      __builtin_prefetch(&bytes[at]);
  }
  const size_t before = std::min(link.record_offset, bytes.size());
  const size_t taken = before + engine_->receiver.consume(link, bytes.subspan(before));
  link.record_offset = taken == bytes.size() ? 0 : taken;
  return taken == bytes.size();
}

/// Returns whether any record was taken.
bool ShmTransport::read(Link& link, size_t most_records) {
  size_t records = 0;
  if (most_records > 1) link.in.prefetch_all();
  try {
    for (; records < most_records && link.in.ready(); ++records) {
      if (most_records > 1) link.in.prefetch();
      const auto record = link.in.peek();
      if (!record) throw Violation("a record beyond its ring");
      if (!take(link, *record)) break;
      link.in.pop(*record);
      if ((record->type == RecordType::pooled || link.in.owes_lines()) && link.in.hand_back()) {
        link.wake_peer();
      }
    }
  } catch (const Violation& violation) {
    log::warn("{}", violation.what());
    end(link, violation.code(), "it broke the protocol");
    return false;
  }
  link.arrivals += records;
  return records > 0;
}

/// The fast path: one busy peer, whose short messages find their receives.
bool ShmTransport::poll() {
  if (!only_busy_ || glance_.looks_left <= 0 ||
      region_.summary.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    return poll_everything();
  }
  Link& link = *only_busy_;
  // A record that ends a wait is probably alone, and to look behind it is a cache miss.
  const bool flowing = std::exchange(last_arrival_, glance_.looks_left) == glance_.looks_left + 1;
  glance_.also = this;
  if (flowing) link.in.prefetch_all();
  for (size_t most = flowing ? kRecordsPerPoll : 1; most > 0 && link.in.ready(); --most) {
    if (flowing) link.in.prefetch();
    const Bytes bytes = link.in.peek_bytes();
    if (bytes.size() < sizeof(Frame) || !engine_->matchmaker.deliver_whole(link, bytes, true))
        [[unlikely]] {
      read(link, most);
      if (glance_.looks_left > 0 && link.between_frames() && !direct_.busy()) break;
      link.flowing = flowing;
      poll_everything();
      return true;
    }
    link.in.pop(bytes);
    if (!flowing) glance_.also = link.in.likely_last_line(bytes.size());
    ++link.arrivals;
    if (link.in.owes_lines() && link.in.hand_back()) [[unlikely]]
      link.wake_peer();
  }
  glance_.word = &link.in.next_header();
  glance_.awaited = link.in.next_stamp();
  return true;
}

[[gnu::noinline]] bool ShmTransport::poll_everything() noexcept {
  if (region_.summary.load(std::memory_order_relaxed) != 0) collect_told();
  bool worked = !ended_.empty();
  for (auto next = attended_.begin(); next != attended_.end();) {
    Link& link = *next++;
    const bool ready = link.in.ready() && link.phase == Link::Phase::open;
    const bool flowing = std::exchange(link.flowing, ready);
    if (ready) worked |= read(link, flowing ? kRecordsPerPoll : 1);
    if (link.attention != Link::Attention::polling) attend(link);
  }
  // All looks since the last such poll count, whether or not a glance was enough for them.
  polls_until_review_ -= std::max<int64_t>(looks_granted_ - glance_.looks_left, 1);
  if (polls_until_review_ <= 0) review_attention();
  while (!ended_.empty()) bury(ended_.front());
  if (direct_.busy()) worked |= direct_.poll(engine_->receiver);
  prepare_glance();
  return worked;
}

void ShmTransport::prepare_glance() {
  only_busy_ = nullptr;
  glance_ = {0, &region_.summary, &region_.summary, 1};
  looks_granted_ = 0;
  if (direct_.busy() || !ended_.empty()) return;
  if (!attended_.empty()) {
    Link& link = attended_.front();
    if (&link != &attended_.back() || link.attention != Link::Attention::polling ||
        !link.between_frames()) {
      return;
    }
    only_busy_ = &link;
    glance_.word = &link.in.next_header();
    glance_.awaited = link.in.next_stamp();
  }
  glance_.looks_left = looks_granted_ = last_arrival_ = polls_until_review_;
}

void ShmTransport::collect_told() {
  for (uint64_t words = region_.summary.exchange(0); words != 0; words &= words - 1) {
    const size_t word = std::countr_zero(words) % region_.pending.size();
    for (uint64_t bits = region_.pending[word].exchange(0); bits != 0; bits &= bits - 1) {
      const size_t ring = word * 64 + std::countr_zero(bits);
      Link* link = ring < by_ring_.size() ? by_ring_[ring] : nullptr;
      if (!link || !link->open || link->poll_hook.is_linked()) continue;
      // Only arrivals without a sleep between them make a ring busy.
      if (std::exchange(link->sleeps_seen, sleeps_) != sleeps_) link->arrivals = 0;
      attended_.push_back(*link);
    }
  }
}

/// For a ring that is attended to without being `polling`.
void ShmTransport::attend(Link& link) {
  // While `armed` stands a sleeper counts on being told. Once it has fallen, all sleepers will
  // wake, and arm again.
  if (link.arrivals >= kArrivalsForPolling && polling_ < kMostPolledRings && region_.armed == 0) {
    link.attention = Link::Attention::polling;
    region_.unpolled[*link.own_ring] = 0;
    ++polling_;
  } else if (link.attention == Link::Attention::told && !link.in.ready()) {
    link.poll_hook.unlink();
  }
}

void ShmTransport::stop_polling(Link& link) {
  link.attention = Link::Attention::settling;
  region_.unpolled[*link.own_ring] = 1;
  --polling_;
  settled_at_ = Clock::now() + kSettlingTime;
}

void ShmTransport::review_attention() {
  polls_until_review_ = kPollsPerReview;
  if (attended_.empty()) return;
  const bool settled = Clock::now() >= settled_at_;
  for (Link& link : attended_) {
    if (link.attention == Link::Attention::settling && settled)
      link.attention = Link::Attention::told;
    if (link.attention == Link::Attention::polling && link.arrivals == 0) stop_polling(link);
    link.arrivals = 0;
  }
}

Time ShmTransport::arm() {
  // Only here is the doorbell silenced, so whoever else sleeps on it is never left unarmed.
  doorbell_.silence();
  stir();
  bool settling = false;
  for (Link& link : attended_) {
    if (link.attention == Link::Attention::polling) stop_polling(link);
    if (link.attention == Link::Attention::settling && Clock::now() >= settled_at_) {
      link.attention = Link::Attention::told;
    }
    settling |= link.attention == Link::Attention::settling;
    link.arrivals = 0;
  }
  ++sleeps_;
  for (Link& link : blocked_) link.out.ask_for_room();
  region_.armed.exchange(1);  // a full fence: we look only after the writers can see all this

  bool work = region_.summary != 0 || !ended_.empty() || direct_.has_work();
  for (const Link& link : attended_) work |= link.in.ready();
  for (Link& link : blocked_) work |= link.out.refresh();
  if (work) return kAtOnce;
  return settling ? settled_at_ : kNever;
}

}  // namespace netshm::shm
