#include "prov_shm/single_copy.hpp"

#include <bit>

#include "core/hmem/copy.hpp"

namespace netshm::shm {
namespace {

/// A slot's state. The pieces from `front` up to `back` are unclaimed.
struct Claims {
  uint64_t front : 22;
  uint64_t back : 22;
  uint64_t generation : 16;  // tells the slot's present use from earlier ones
  uint64_t writing : 1;      // the source is writing a piece
  uint64_t stopped : 1;      // no more may be claimed
  uint64_t unused : 2;
};

/// A slot, and a buffer: in an RTS the source's buffer, and in an invitation the sink's.
struct RemoteMemory {
  uint32_t slot;
  uint16_t generation;
  uint16_t count;
  std::array<iovec, limits::kIovecs> parts;

  static RemoteMemory of(uint32_t slot, uint16_t generation, const IoList& memory) {
    RemoteMemory result{slot, generation, static_cast<uint16_t>(memory.parts().size()), {}};
    std::ranges::copy(memory.parts(), result.parts.begin());
    return result;
  }
  bool plausible() const { return slot < kCopySlots && count <= parts.size(); }
  IoList memory() const { return IoList(std::span(parts.data(), count)); }
};
static_assert(sizeof(RemoteMemory) <= kLongestDescriptor);

constexpr size_t kLongestPiece = 512 * kKiB;
constexpr size_t kLongestTransfer = kLongestPiece << 21;
// The credit with which a peer can send its long messages through the pool, if that is faster.
constexpr size_t kWindowForBulk = 8 * kLongestFrame;
// Newer transfers may copy so many pieces in a row before the oldest gets one.
constexpr uint32_t kMostOvertakes = 4;

size_t piece_size(size_t total) {
  return std::min(round_up((total + 1) / 2, 4 * kKiB), kLongestPiece);
}
size_t piece_count(size_t total) { return (total + piece_size(total) - 1) / piece_size(total); }
size_t sinks_share(size_t total) { return (piece_count(total) + 1) / 2; }

IoList piece_of(const IoList& memory, size_t total, size_t index) {
  const size_t offset = std::min(index * piece_size(total), total);
  return memory.slice(offset, std::min(piece_size(total), total - offset));
}

Claims claims_in(const CopySlot& slot) { return std::bit_cast<Claims>(slot.state.load()); }

/// Applies `change`, unless it declines or the slot has another generation. The tries are bounded,
/// because the peer can write the slot at will.
template <class Change>
bool update(CopySlot& slot, uint16_t generation, Change&& change) {
  uint64_t word = slot.state;
  for (int tries = 0; tries < 1000; ++tries) {
    auto claims = std::bit_cast<Claims>(word);
    if (claims.generation != generation || !change(claims)) return false;
    if (slot.state.compare_exchange_strong(word, std::bit_cast<uint64_t>(claims))) return true;
  }
  return false;
}

void stop(CopySlot& slot, uint16_t generation) {
  update(slot, generation, [](Claims& claims) { return claims.stopped = 1; });
}

Link& link_of(const SingleCopySink& sink) { return static_cast<Link&>(*sink.channel); }
RemoteMemory source_of(const SingleCopySink& sink) {
  return load<RemoteMemory>(sink.descriptor.data());
}
CopySlot& slot_of(const SingleCopySink& sink) {
  return link_of(sink).outbox.remote().slots[source_of(sink).slot];
}

bool is_from_device(const SingleCopySink& sink) {
  static_assert(sizeof(DeviceSource) != sizeof(RemoteMemory) &&
                offsetof(DeviceSource, generation) == offsetof(RemoteMemory, generation));
  return sink.descriptor_size == sizeof(DeviceSource);
}

bool is_still_exposed(const SingleCopySink& sink) {
  const Claims claims = claims_in(slot_of(sink));
  return claims.generation == source_of(sink).generation && !claims.stopped;
}

enum class Progress { own_pieces, others_pieces, waiting, done, failed };

Progress progress_of(const SingleCopySink& sink) {
  const Claims claims = claims_in(slot_of(sink));
  if (claims.generation != source_of(sink).generation) return Progress::failed;
  if (claims.stopped)
    return claims.writing && !link_of(sink).hung_up ? Progress::waiting : Progress::failed;
  if (claims.front >= claims.back) return claims.writing ? Progress::waiting : Progress::done;
  return claims.front < sinks_share(sink.expected) ? Progress::own_pieces : Progress::others_pieces;
}

bool conclude_if_over(SingleCopySink& sink) {
  const Progress progress = progress_of(sink);
  if (progress != Progress::done && progress != Progress::failed) return false;
  sink.path_hook.unlink();
  sink.pulled(progress == Progress::done);
  return true;
}

/// Zeroes what we read from a source that was withdrawn meanwhile: its application may have put
/// other data there already. This can throw only for device memory.
void blank(const IoList& target) {
  static const std::array<std::byte, 64 * kKiB> zeros{};
  for (size_t at = 0; at < target.size(); at += zeros.size()) {
    const size_t size = std::min(zeros.size(), target.size() - at);
    hmem::scatter(target.slice(at, size), Bytes(zeros).first(size));
  }
}

}  // namespace

size_t SingleCopy::expose(Channel& channel, SingleCopySource& source,
                          MutableBytes descriptor) noexcept {
  const bool on_host = source.source.on_host();
  const auto ipc = on_host ? std::nullopt : DeviceCopy::address_of(source.source);
  if (on_host ? !enabled_ || source.source.size() > kLongestTransfer : !ipc) return 0;
  if (exposures_.empty() && succeeds([this] { exposures_ = std::vector<Exposure>(kCopySlots); })) {
    for (Exposure& exposure : exposures_) free_.push_back(exposure);
  }
  if (free_.empty()) return 0;
  Exposure& exposure = free_.front();
  free_.pop_front();
  exposure.link = &static_cast<Link&>(channel);
  exposure.source = &source;
  ++exposure.link->bulk.single_copies;
  source.handle = static_cast<uint32_t>(&exposure - exposures_.data());
  layout_.slots[source.handle].state.store(
      std::bit_cast<uint64_t>(Claims{.generation = ++exposure.generation}),
      std::memory_order_relaxed);  // the RTS's record publishes it
  if (ipc) {
    store(descriptor.data(), DeviceSource{source.handle, exposure.generation, 0, *ipc});
    return sizeof(DeviceSource);
  }
  store(descriptor.data(), RemoteMemory::of(source.handle, exposure.generation, source.source));
  return sizeof(RemoteMemory);
}

/// A sink that is reading a piece looks at the slot afterwards, and so learns that it has failed.
void SingleCopy::withdraw(SingleCopySource& source) noexcept {
  Exposure& exposure = exposures_[source.handle];
  stop(layout_.slots[source.handle], exposure.generation);
  if (!source.source.on_host()) devices.note_lent(*exposure.link, source.source);
  --std::exchange(exposure.link, nullptr)->bulk.single_copies;
  exposure.hook.unlink();
  free_.push_back(exposure);
}

bool SingleCopy::pull(SingleCopySink& sink) noexcept {
  hint_.revoke();
  if (!sink.target.on_host()) host_->set_timer(Clock::now() + DeviceCopy::kIdleLifetime);
  Link& link = link_of(sink);
  const RemoteMemory source = source_of(sink);
  if (is_from_device(sink)) {
    const bool started = link.outbox.is_open() && source.slot < kCopySlots &&
                         is_still_exposed(sink) && devices.pull(link, sink);
    if (started) pulls_.push_back(sink);
    return started;
  }
  if (!enabled_ || !sink.target.on_host() || !link.outbox.is_open() ||
      sink.descriptor_size != sizeof source || !source.plausible() ||
      source.memory().size() < sink.expected || sink.expected > kLongestTransfer ||
      !link.process.readable()) {
    return false;
  }
  if (BulkChoice::covers(sink.expected)) link.bulk_window = kWindowForBulk;
  const size_t pieces = piece_count(sink.expected);
  const auto open = [pieces](Claims& claims) {
    claims.back = pieces;
    return !claims.stopped;
  };
  if (!update(slot_of(sink), source.generation, open)) return false;
  pulls_.push_back(sink);
  const IoList target = sink.target.slice(0, sink.expected);
  if (pieces > 1)
    link.outbox.invite(bytes_of(RemoteMemory::of(source.slot, source.generation, target)));
  return true;
}

bool SingleCopy::abandon(SingleCopySink& sink) noexcept {
  stop(slot_of(sink), source_of(sink).generation);
  if (is_from_device(sink)) {
    if (devices.is_writing(sink)) return false;
    // A link that has ended cannot tell whether the source was withdrawn in time.
    if (devices.has_started(sink) && !link_of(sink).outbox.is_open())
      succeeds([&] { blank(sink.target.slice(0, sink.expected)); });
    devices.abandon(sink);
  } else if (progress_of(sink) == Progress::waiting && !link_of(sink).process.hung_up()) {
    return false;
  }
  sink.path_hook.unlink();
  return true;
}

bool SingleCopy::quiesce(const Link& link) {
  bool quiet = true;
  for (const SingleCopySink& sink : pulls_) {
    if (sink.channel != &link) continue;
    stop(slot_of(sink), source_of(sink).generation);
    quiet &=
        is_from_device(sink) ? !devices.is_writing(sink) : progress_of(sink) != Progress::waiting;
  }
  return quiet;
}

void SingleCopy::on_invitation(Link& link, Bytes invitation) {
  if (invitation.size() != sizeof(RemoteMemory)) throw Violation("a malformed invitation");
  const auto sink = load<RemoteMemory>(invitation.data());
  if (!sink.plausible() || exposures_.empty()) throw Violation("an invitation to nothing");
  Exposure& exposure = exposures_[sink.slot];
  // The source may have been withdrawn since.
  if (exposure.link != &link || exposure.generation != sink.generation) return;
  exposure.sink = sink.memory();
  const size_t total = exposure.sink.size();
  if (total == 0 || total > exposure.source->source.size())
    throw Violation("an invitation beyond its source");
  if (!exposure.hook.is_linked() && link.process.writable()) invited_.push_back(exposure);
}

void SingleCopy::read_piece(SingleCopySink& sink) {
  const RemoteMemory source = source_of(sink);
  size_t index = 0;
  const auto claim = [&index](Claims& claims) {
    if (claims.stopped || claims.front >= claims.back) return false;
    index = claims.front++;
    return true;
  };
  if (!update(slot_of(sink), source.generation, claim)) return;
  Link& link = link_of(sink);
  const IoList piece = piece_of(sink.target, sink.expected, index);
  if (!link.process.read(piece, piece_of(source.memory(), sink.expected, index))) {
    stop(slot_of(sink), source.generation);
  } else if (!is_still_exposed(sink)) {
    blank(piece);
  }
  conclude_if_over(sink);
}

void SingleCopy::write_piece(Exposure& exposure) {
  CopySlot& slot = layout_.slots[exposure.source->handle];
  const size_t total = exposure.sink.size();
  size_t index = 0;
  const auto claim = [&](Claims& claims) {
    if (claims.stopped || claims.back <= std::max<size_t>(claims.front, sinks_share(total)))
      return false;
    index = --claims.back;
    claims.writing = 1;
    return true;
  };
  if (!exposure.link->outbox.is_open() || !update(slot, exposure.generation, claim))
    return exposure.hook.unlink();
  const IoList piece = piece_of(exposure.source->source, total, index);
  const Time start = Clock::now();
  const bool copied = exposure.link->process.write(piece, piece_of(exposure.sink, total, index));
  if (copied) exposure.link->bulk.on_single_copy(total, piece.size(), Clock::now() - start);
  update(slot, exposure.generation, [copied](Claims& claims) {
    claims.back += !copied;  // give a failed piece back, for the sink to read
    claims.writing = 0;
    return true;
  });
  exposure.link->outbox.ring_doorbell();
  if (!copied || index <= sinks_share(total)) exposure.hook.unlink();
}

bool SingleCopy::advance_on_device(SingleCopySink& sink) {
  if (!devices.has_started(sink) && !is_still_exposed(sink)) {  // the source may have been freed
    abandon(sink);
    sink.pulled(false);
    return true;
  }
  const DeviceCopy::Outcome outcome = devices.advance(sink);
  if (outcome == DeviceCopy::Outcome::pending) return false;
  sink.path_hook.unlink();
  const bool exposed = is_still_exposed(sink);
  if (!exposed) succeeds([&] { blank(sink.target.slice(0, sink.expected)); });
  sink.pulled(outcome == DeviceCopy::Outcome::copied && exposed);
  return true;
}

bool SingleCopy::has_work() const {
  return !invited_.empty() || std::ranges::any_of(pulls_, [](const SingleCopySink& sink) {
    return is_from_device(sink) || progress_of(sink) != Progress::waiting;
  });
}

bool SingleCopy::poll() {
  bool worked = false;
  SingleCopySink* oldest = nullptr;
  SingleCopySink* own = nullptr;
  for (auto next = pulls_.begin(); next != pulls_.end() && !own;) {
    SingleCopySink& sink = *next++;
    if (is_from_device(sink)) {
      worked |= advance_on_device(sink);
      continue;
    }
    const Progress progress = progress_of(sink);
    if (progress == Progress::own_pieces) own = &sink;
    if (!oldest && (own || progress == Progress::others_pieces)) oldest = &sink;
    if (progress == Progress::done || progress == Progress::failed)
      worked |= conclude_if_over(sink);
  }
  // First read our half of a pull, then write for a sink that has invited us, and only then read
  // the half of a source that is not writing it.
  const bool oldest_is_due = oldest && (oldest == own || overtaken_ == kMostOvertakes);
  if (oldest_is_due || (oldest && !own && invited_.empty())) {
    overtaken_ = 0;
    read_piece(*oldest);
  } else if (own || !invited_.empty()) {
    overtaken_ = oldest ? overtaken_ + 1 : 0;
    own ? read_piece(*own) : write_piece(invited_.front());
  } else {
    return worked;
  }
  return true;
}

}  // namespace netshm::shm
