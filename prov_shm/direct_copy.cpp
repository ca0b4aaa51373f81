#include "prov_shm/direct_copy.hpp"

#include <bit>
#include <thread>

#include "core/log.hpp"

namespace netshm::shm {
namespace {

/// A slot's state. The pieces from `front` up to `back` are unclaimed.
struct Claims {
  uint64_t front : 22;
  uint64_t back : 22;
  uint64_t generation : 16;  // tells the slot's present use from earlier ones
  uint64_t reading : 1;      // the sink is at a piece
  uint64_t writing : 1;      // the source is
  uint64_t stopped : 1;      // no more may be claimed
  uint64_t unused : 1;
};

/// Both the descriptor of an offer and an invitation: a slot, and memory of the one who says this.
struct Whereabouts {
  uint32_t slot;
  uint16_t generation;
  uint16_t count;
  std::array<iovec, limits::kIovecs> parts;

  static Whereabouts of(uint32_t slot, uint16_t generation, const IoList& memory) {
    Whereabouts result{slot, generation, static_cast<uint16_t>(memory.parts().size()), {}};
    std::ranges::copy(memory.parts(), result.parts.begin());
    return result;
  }
  bool plausible() const { return slot < kDirectSlots && count <= parts.size(); }
  IoList memory() const { return IoList(std::span(parts.data(), count)); }
};
static_assert(sizeof(Whereabouts) <= kLongestDescriptor);

constexpr size_t kLongestPiece = 512 * kKiB;
constexpr size_t kLongestTransfer = kLongestPiece << 21;
// A reader cannot harm us, so a stopped one is not waited for any longer than this.
constexpr Duration kPatienceWithReader = 200ms;

size_t piece_size(size_t total) {
  return std::min(round_up((total + 1) / 2, 4 * kKiB), kLongestPiece);
}
size_t piece_count(size_t total) { return (total + piece_size(total) - 1) / piece_size(total); }
size_t sinks_share(size_t total) { return (piece_count(total) + 1) / 2; }

IoList piece_of(const IoList& memory, size_t total, size_t index) {
  const size_t offset = std::min(index * piece_size(total), total);
  return memory.slice(offset, std::min(piece_size(total), total - offset));
}

Claims claims_in(const DirectSlot& slot) { return std::bit_cast<Claims>(slot.state.load()); }

/// Applies `change`, unless it declines or the slot has another generation. The tries are bounded,
/// because the peer can write the slot at will.
template <class Change>
bool update(DirectSlot& slot, uint16_t generation, Change&& change) {
  uint64_t word = slot.state;
  for (int tries = 0; tries < 1000; ++tries) {
    auto claims = std::bit_cast<Claims>(word);
    if (claims.generation != generation || !change(claims)) return false;
    if (slot.state.compare_exchange_strong(word, std::bit_cast<uint64_t>(claims))) return true;
  }
  return false;
}

/// Stops a transfer, and waits while `busy` with a piece, until `deadline` or the peer's end.
template <class Busy>
void stop(const Link& link, DirectSlot& slot, uint16_t generation, Time deadline, Busy&& busy) {
  update(slot, generation, [](Claims& claims) { return claims.stopped = 1; });
  for (Claims claims = claims_in(slot); claims.generation == generation && busy(claims);
       claims = claims_in(slot)) {
    if (link.process.hung_up() || Clock::now() > deadline) return;
    std::this_thread::sleep_for(20us);
  }
}

Link& link_of(const Inbound& sink) { return static_cast<Link&>(*sink.channel); }
Whereabouts source_of(const Inbound& sink) { return load<Whereabouts>(sink.staging.data()); }
DirectSlot& slot_of(const Inbound& sink) { return link_of(sink).remote().slots[sink.direct]; }

enum class Progress { own_pieces, others_pieces, waiting, done, failed };

Progress progress_of(const Inbound& sink) {
  const Claims claims = claims_in(slot_of(sink));
  if (claims.generation != source_of(sink).generation || claims.stopped) return Progress::failed;
  if (claims.front >= claims.back) return claims.writing ? Progress::waiting : Progress::done;
  return claims.front < sinks_share(sink.expected) ? Progress::own_pieces : Progress::others_pieces;
}

}  // namespace

DirectCopier::DirectCopier(Region& region, bool enabled) : region_(region), enabled_(enabled) {}

size_t DirectCopier::expose(Link& link, Outbound& offer, MutableBytes descriptor) {
  if (!enabled_ || offer.source.size() > kLongestTransfer) return 0;
  if (exposures_.empty() &&
      succeeds([this] { exposures_ = std::vector<Exposure>(kDirectSlots); })) {
    for (Exposure& exposure : exposures_) free_.push_back(exposure);
  }
  if (free_.empty()) return 0;
  Exposure& exposure = free_.front();
  free_.pop_front();
  exposure.link = &link;
  exposure.offer = &offer;
  offer.direct = static_cast<uint32_t>(&exposure - exposures_.data());
  region_.slots[offer.direct].state.store(
      std::bit_cast<uint64_t>(Claims{.generation = ++exposure.generation}),
      std::memory_order_relaxed);  // the offer's record publishes it
  store(descriptor.data(), Whereabouts::of(offer.direct, exposure.generation, offer.source));
  return sizeof(Whereabouts);
}

void DirectCopier::withdraw(Outbound& offer) {
  Exposure& exposure = exposures_[offer.direct];
  stop(*exposure.link, region_.slots[offer.direct], exposure.generation,
       Clock::now() + kPatienceWithReader, [](Claims claims) { return claims.reading; });
  exposure.link = nullptr;
  exposure.hook.unlink();
  free_.push_back(exposure);
}

bool DirectCopier::pull(Link& link, Inbound& sink) {
  const Whereabouts source = source_of(sink);
  if (!enabled_ || !source.plausible() || source.memory().size() < sink.expected ||
      sink.expected > kLongestTransfer || !link.process.readable()) {
    return false;
  }
  sink.direct = source.slot;
  const size_t pieces = piece_count(sink.expected);
  const auto open = [pieces](Claims& claims) {
    claims.back = pieces;
    return !claims.stopped;
  };
  if (!update(slot_of(sink), source.generation, open)) return false;
  pulls_.push_back(sink);
  const IoList target = sink.target.slice(0, sink.expected);
  if (pieces > 1) link.invite(bytes_of(Whereabouts::of(source.slot, source.generation, target)));
  return true;
}

void DirectCopier::abandon(Link& link, Inbound& sink) {
  // The one wait without a bound: a stopped process may yet write the piece that it has claimed.
  stop(link, slot_of(sink), source_of(sink).generation, kNever,
       [](Claims claims) { return claims.writing; });
  sink.queue_hook.unlink();
}

void DirectCopier::on_invitation(Link& link, Bytes invitation) {
  if (invitation.size() != sizeof(Whereabouts)) throw Violation("a malformed invitation");
  const auto sink = load<Whereabouts>(invitation.data());
  if (!sink.plausible() || exposures_.empty()) throw Violation("an invitation to nothing");
  Exposure& exposure = exposures_[sink.slot];
  // The offer may have been withdrawn since.
  if (exposure.link != &link || exposure.generation != sink.generation) return;
  exposure.sink = sink.memory();
  const size_t total = exposure.sink.size();
  if (total == 0 || total > exposure.offer->source.size())
    throw Violation("an invitation beyond the offer");
  if (!exposure.hook.is_linked() && link.process.writable()) invited_.push_back(exposure);
}

void DirectCopier::read_piece(Inbound& sink, Receiver& receiver) {
  const Whereabouts source = source_of(sink);
  size_t index = 0;
  const auto claim = [&index](Claims& claims) {
    if (claims.stopped || claims.front >= claims.back) return false;
    index = claims.front++;
    claims.reading = 1;
    return true;
  };
  if (!update(slot_of(sink), source.generation, claim)) return;
  Link& link = link_of(sink);
  const bool copied = link.process.read(piece_of(sink.target, sink.expected, index),
                                        piece_of(source.memory(), sink.expected, index));
  update(slot_of(sink), source.generation, [copied](Claims& claims) {
    claims.reading = 0;
    claims.stopped |= !copied;
    return true;
  });
  if (const Progress progress = progress_of(sink); !copied || progress == Progress::done) {
    if (!copied) abandon(link, sink);
    sink.queue_hook.unlink();
    receiver.pulled(sink, copied);
  }
}

void DirectCopier::write_piece(Exposure& exposure) {
  DirectSlot& slot = region_.slots[exposure.offer->direct];
  const size_t total = exposure.sink.size();
  size_t index = 0;
  const auto claim = [&](Claims& claims) {
    if (claims.stopped || claims.back <= std::max<size_t>(claims.front, sinks_share(total)))
      return false;
    index = --claims.back;
    claims.writing = 1;
    return true;
  };
  if (!update(slot, exposure.generation, claim)) return exposure.hook.unlink();
  const bool copied = exposure.link->process.write(piece_of(exposure.offer->source, total, index),
                                                   piece_of(exposure.sink, total, index));
  update(slot, exposure.generation, [copied](Claims& claims) {
    claims.back += !copied;  // the sink may fare better
    claims.writing = 0;
    return true;
  });
  exposure.link->wake_peer();
  if (!copied || index <= sinks_share(total)) exposure.hook.unlink();
}

bool DirectCopier::has_work() const {
  return !invited_.empty() || std::ranges::any_of(pulls_, [](const Inbound& sink) {
    return progress_of(sink) != Progress::waiting;
  });
}

bool DirectCopier::poll(Receiver& receiver) {
  bool worked = false;
  Inbound* neglected = nullptr;
  for (auto next = pulls_.begin(); next != pulls_.end();) {
    Inbound& sink = *next++;
    const Progress progress = progress_of(sink);
    if (progress == Progress::own_pieces) {
      read_piece(sink, receiver);
      return true;
    }
    if (progress == Progress::others_pieces && !neglected) neglected = &sink;
    if (progress != Progress::done && progress != Progress::failed) continue;
    if (progress == Progress::failed) abandon(link_of(sink), sink);
    sink.queue_hook.unlink();
    receiver.pulled(sink, progress == Progress::done);
    worked = true;
  }
  if (!invited_.empty()) {
    write_piece(invited_.front());
  } else if (neglected) {
    read_piece(*neglected, receiver);
  } else {
    return worked;
  }
  return true;
}

}  // namespace netshm::shm
